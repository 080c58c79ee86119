"""A call goes where the agent addressed it. A recording changes nothing of that, and plays at any other address."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import openai
import pytest

import replay as package

from environments import FRAMEWORKS, python_with
from fake_gemini import Model
from harness import ROOT, as_json, lines_of, refusal, replay, report
from scripted_model import say, serving
from talk import agent

FROZEN = ROOT / "tests" / "frozen"
NOWHERE = "http://127.0.0.1:1"
GATEWAY_KEY = "the-key-of-the-gateway"
# Each argument is a base URL, or else the name of the variable that holds one.
AGENT = """
import json, os, sys, urllib.request
if os.path.exists(".env"):
    import dotenv
    dotenv.load_dotenv(".env", override="OVERRIDE" in os.environ)
history = []
for base in sys.argv[1:]:
    history.append({"role": "user", "content": "Go."})
    url = (base if "://" in base else os.environ[base]) + "/chat/completions"
    body = json.dumps({"model": "gpt-5-mini", "messages": history}).encode()
    headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    reply = json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
    history.append(reply["choices"][0]["message"])
    print(history[-1]["content"])
"""


@pytest.fixture
def gateway():
    with serving(server := Model()):
        server.brain = lambda seen: [say("From the gateway.")]
        yield server


@pytest.fixture(autouse=True)
def replies(model):
    model.brain = lambda seen: [say(f"Reply {len(seen.prompts)}.")]
    Path("agent.py").write_text(AGENT)


def calling(*bases):
    return f"-- python agent.py {' '.join(bases)}"


def keys_at(server):
    return {seen.headers["authorization"].removeprefix("Bearer ") for seen in server.seen}


def forget_the_set_up(monkeypatch):
    for name in [name for name in os.environ if name.endswith(("_BASE_URL", "_API_KEY", "_ENDPOINT"))]:
        monkeypatch.delenv(name)


def test_two_servers_of_one_api_are_kept_apart(model, gateway):
    bases = [f"{model.url}/v1", f"{gateway.url}/team/llm"]
    assert replay(f"record -o run.jsonl {calling(*bases)}").stdout == "Reply 1.\nFrom the gateway.\n"
    assert [line.get("server") for line in lines_of("run.jsonl") if line["kind"] == "call"] == [None, bases[1]]
    assert f"Servers: {', '.join(bases)}." in " ".join(report("show run.jsonl").stdout.split())
    assert f" at {bases[1]}" in report("show run.jsonl --turn 2").stdout
    report("export run.jsonl --to vcr -o run.yaml")
    report("play run.yaml -o copy.jsonl")
    for path in ("run.jsonl", "run.yaml", "copy.jsonl"):
        assert [turn["server"] for turn in as_json(f"show {path}")["turns"]] == bases


def test_a_password_in_an_address_is_not_kept(gateway):
    address = gateway.url.replace("://", "://user:a-password-in-code@")
    with package.record("run.jsonl") as session, openai.OpenAI(base_url=f"{address}/v1") as client:
        agent(api="chat", client=client)
    assert session.run.turns[0].exchange.server == f"{gateway.url}/v1"
    assert "a-password-in-code" not in Path("run.jsonl").read_text()


def test_a_recording_plays_at_any_other_address(model):
    replay(f"record -o run.jsonl {calling(*[f'{model.url}/v1'] * 3)}")
    others = [f"{NOWHERE}/api/v1", "https://gateway.test/openai/v1", "https://gateway.test"]
    played = replay(f"play run.jsonl {calling(*others)}")
    assert (played.stdout, "exactly as recorded" in played.stderr) == ("Reply 1.\nReply 2.\nReply 3.\n", True)
    assert len(model.seen) == 3


def test_geminis_copy_of_openais_api_plays_elsewhere(model):
    replay(f"record -o run.jsonl {calling(f'{model.url}/v1beta/openai')}")
    assert replay(f"play run.jsonl {calling(f'{NOWHERE}/v1')}").stdout == "Reply 1.\n"


def test_a_fork_calls_the_server_that_todays_agent_addresses(model, gateway, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    replay(f"record -o run.jsonl {calling(*[f'{model.url}/v1'] * 2)}")
    forked = replay(f"fork run.jsonl --at 2 -o fork.jsonl {calling(*[f'{gateway.url}/v1'] * 2)}")
    assert forked.stdout == "Reply 1.\nFrom the gateway.\n"
    assert [turn["server"] for turn in as_json("show fork.jsonl")["turns"]] == [f"{model.url}/v1", f"{gateway.url}/v1"]


def test_the_builtin_agent_takes_no_address_from_a_cassette(model, gateway, monkeypatch):
    replay(f"record -o run.jsonl {calling(f'{gateway.url}/v1')}")
    report("fork run.jsonl --at 1")
    assert (len(gateway.seen), len(model.seen)) == (1, 1)
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert "would call api.openai.com. Say where it should go with OPENAI_BASE_URL" in refusal("fork run.jsonl --at 1")


@pytest.mark.parametrize("override", [False, True], ids=["plain", "override"])
def test_a_gateway_in_an_env_file_gets_its_key_and_no_other_server_does(model, gateway, monkeypatch, override):
    if override:
        monkeypatch.setenv("OVERRIDE", "1")
    else:
        forget_the_set_up(monkeypatch)
    Path(".env").write_text(f"OPENAI_BASE_URL={gateway.url}/v1\nOPENAI_API_KEY={GATEWAY_KEY}\n")
    command = calling("OPENAI_BASE_URL")
    for run in ("record -o run.jsonl", "play run.jsonl", "fork run.jsonl --at 1"):
        assert replay(f"{run} {command}").stdout == "From the gateway.\n"
    assert (len(gateway.seen), keys_at(gateway), model.seen) == (2, {GATEWAY_KEY}, [])
    assert GATEWAY_KEY not in Path("run.jsonl").read_text()

    Path(".env").unlink()
    forget_the_set_up(monkeypatch)
    assert replay(f"play run.jsonl {command}").stdout == "From the gateway.\n"
    assert "Say where it should go" in refusal("fork run.jsonl --at 1 -- python -c pass")


def test_a_fork_of_a_released_format_leaves_the_gateway_in_an_env_file_its_key(model, gateway, monkeypatch):
    forget_the_set_up(monkeypatch)
    Path(".env").write_text(f"OPENAI_BASE_URL={gateway.url}/v1\nOPENAI_API_KEY={GATEWAY_KEY}\n")
    Path("agent.py").write_text('import os; print(os.environ.get("OPENAI_BASE_URL"))')
    assert replay(f"fork {FROZEN / 'format-2-langchain.jsonl'} --at 1 {calling()}", status=1).stdout == "None\n"


def test_a_recording_sets_no_variable_and_a_play_fills_only_those_that_it_had(model, monkeypatch):
    forget_the_set_up(monkeypatch)
    had = {"OPENAI_API_KEY": "dummy-key", "GROQ_API_KEY": "another-dummy-key", "ANTHROPIC_BASE_URL": NOWHERE}
    Path("agent.py").write_text(
        AGENT + 'print(json.dumps({name: value for name, value in os.environ.items() if "_API_KEY" in name '
        'or name.endswith(("_BASE_URL", "_ENDPOINT"))}))'
    )
    command = calling(f"{NOWHERE}/v1")
    recorded = replay(f"record -o run.jsonl --upstream {model.url} {command}", env=os.environ | had)
    assert json.loads(recorded.stdout.splitlines()[-1]) == had
    assert json.loads(replay(f"play run.jsonl {command}").stdout.splitlines()[-1]).keys() == had.keys()
    assert "Say where it should go" in refusal("fork run.jsonl --at 1 -- python -c pass")


def requests_at(server):
    """What the server has been sent since this was last asked."""
    requests = [(seen.body, seen.headers) for seen in server.seen]
    server.seen.clear()
    return requests


def record_beside_a_bare_run(model, command):
    """The requests of a bare run, once it is known that a recorded run makes the same."""
    subprocess.run(command, check=True, capture_output=True)
    bare = requests_at(model)
    replay(["record", "-o", "run.jsonl", "--", *command])
    assert requests_at(model) == bare
    return bare


@pytest.mark.outside
def test_langchain_asks_for_streamed_usage_as_it_does_in_a_bare_run(model, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    command = [python_with(*FRAMEWORKS), FROZEN / "streaming_langchain.py", f"{model.url}/v1"]
    bare = record_beside_a_bare_run(model, command)
    assert [body["stream_options"] for body, _ in bare] == [{"include_usage": True}] * 2
    forget_the_set_up(monkeypatch)
    assert "exactly as recorded" in replay(["play", "run.jsonl", "--", *command]).stderr
    assert model.seen == []


@pytest.mark.outside
def test_pydantic_ai_on_azures_v1_asks_as_it_does_in_a_bare_run(model, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{model.url}/openai/v1/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "dummy-key")
    model.brain = lambda seen: lambda handler: handler.reply([say(handler.path)])
    command = [python_with(*FRAMEWORKS), ROOT / "tests" / "agents" / "pydantic_ai_on_azure.py"]
    assert len(record_beside_a_bare_run(model, command)) == 1
    forget_the_set_up(monkeypatch)
    assert replay(["play", "run.jsonl", "--", *command]).stdout == "/openai/v1/chat/completions\n"
    assert model.seen == []


@pytest.mark.outside
def test_langchain_still_plays_and_forks_what_the_release_recorded(model, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    shutil.copy(FROZEN / "format-2-langchain.jsonl", "old.jsonl")
    command = f"-- {python_with(*FRAMEWORKS)} {FROZEN / 'streaming_langchain.py'} {NOWHERE}/v1"
    assert as_json(f"fork old.jsonl --at 2 --upstream {model.url} -o fork.jsonl {command}")["live_turns"] == 1
    for path in ("old.jsonl", "fork.jsonl"):
        assert "exactly as recorded" in replay(f"play {path} {command}").stderr
