"""An agent with no SDK, which joins bytes to make its requests: `light_agent.py OPENING RESULTS`.

OPENING holds its first request, with the messages last. RESULTS holds a tool result on each line, as JSON.
"""

import json
import os
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

CLOSING = b"]}"
TURN = b',{"role":"assistant","content":[%b]},{"role":"user","content":[%b]}'
RESULT = b'{"type":"tool_result","tool_use_id":"%b","content":%b}'


def loop(opening: Path, results: Path) -> None:
    url, body = urlsplit(os.environ["ANTHROPIC_BASE_URL"]), bytearray(opening.read_bytes())
    connection = HTTPConnection(url.netloc)
    headers = {"content-type": "application/json", "x-api-key": os.environ["ANTHROPIC_API_KEY"]}
    with results.open("rb") as lines:
        while True:
            connection.request("POST", f"{url.path}/v1/messages", body, headers)
            reply = json.load(connection.getresponse())
            if reply["stop_reason"] != "tool_use":
                return
            call = reply["content"][-1]
            result = RESULT % (call["id"].encode(), next(lines).rstrip())
            body[-len(CLOSING) :] = TURN % (json.dumps(call).encode(), result) + CLOSING


if __name__ == "__main__":
    loop(*map(Path, sys.argv[1:]))
