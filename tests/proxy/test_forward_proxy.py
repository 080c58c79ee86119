"""Model calls through the proxy, from a client that has no hook: wherever they are addressed, and unchanged."""

import shlex

import pytest

from harness import as_json
from talk import script

HELLO = '{"model": "m",  "max_tokens": 9, "messages": [{"role": "user", "content": "H\\u00e9llo."}]}'
CALLER = """
import sys, urllib.request
request = urllib.request.Request(sys.argv[1], sys.argv[2].encode(), {"X-Api-Key": "the-gateways-own-key"})
print(urllib.request.urlopen(request).read().decode())
"""


def calling(url):
    """-I keeps the hook out."""
    return shlex.join(["python", "-I", "-c", CALLER, f"{url}/v1/messages", HELLO])


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_call_is_recorded_at_one_address_and_plays_at_another(model, internet, scheme):
    model.brain = script()
    url = internet.serve(model).replace("https", scheme)
    assert as_json(f"record -o run.jsonl --model-host model.test -- {calling(url)}")["turns"] == 1
    assert as_json(f"play run.jsonl -- {calling('https://other.test')}")["turns"] == 1
    assert (len(model.seen), len(internet.asked)) == (1, 1)
