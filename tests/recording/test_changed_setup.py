"""A divergence names what changed in the set-up, and --ignore-field lets it pass, in every API."""

import json
import urllib.error
import urllib.request
from itertools import permutations, product

import pytest

import replay
from replay.engine.matching import Masks
from replay.engine.setups import setup_changes_between, tool_changes
from replay.errors import UsageError

import fake_bedrock
from harness import as_json, refusal, report
from scripted_model import serving
from talk import agent, client_for, failing, script

pytestmark = pytest.mark.filterwarnings("ignore:The recording has no workspace")
APIS = ("anthropic", "chat", "functions", "custom", "responses", "items", "ollama", "gemini", "converse")
GO = {"role": "user", "content": "Go."}


def tool(name, description=None, required=("a", "b")):
    properties = {"a": {"type": "string"}, "b": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description or f"It can {name} things.", "parameters": schema}


READ, MAIL = tool("read", "Read a file."), tool("mail", "Send a mail.")


def with_schema(each, field, wrap=lambda schema: schema):
    return {"name": each["name"], "description": each["description"], field: wrap(each["parameters"])}


def request_in(api, system="Be brief.", tools=(READ, MAIL), model="m-1"):
    chat = {"model": model, "messages": [*([{"role": "system", "content": system}] if system else []), GO]}
    flat = [{"type": "function", **each} for each in tools]
    wrapped = [{"type": "function", "function": each} for each in tools]
    items = [{"type": "additional_tools", "role": "developer", "tools": flat}]
    items += [{"role": "developer", "content": system}] if system else []
    specs = [{"toolSpec": with_schema(each, "inputSchema", lambda schema: {"json": schema})} for each in tools]
    return {
        "anthropic": (
            "/v1/messages",
            {"model": model, "max_tokens": 9, "messages": [GO]}
            | {"tools": [with_schema(each, "input_schema") for each in tools]}
            | ({"system": system} if system else {}),
        ),
        "chat": ("/v1/chat/completions", chat | {"tools": wrapped}),
        "functions": ("/v1/chat/completions", chat | {"functions": list(tools)}),
        "custom": ("/v1/chat/completions", chat | {"tools": [{"type": "custom", "custom": each} for each in tools]}),
        "responses": ("/v1/responses", {"model": model, "instructions": system, "tools": flat, "input": [GO]}),
        "items": ("/v1/responses", {"model": model, "input": [*items, GO]}),
        "ollama": ("/api/chat", chat | {"tools": wrapped, "stream": False}),
        "gemini": (
            f"/v1beta/models/{model}:generateContent?key=dummy",
            {"contents": [{"role": "user", "parts": [{"text": "Go."}]}]}
            | {"tools": [{"function_declarations": list(tools)}]}
            | ({"systemInstruction": {"parts": [{"text": system}]}} if system else {}),
        ),
        "converse": (
            f"/model/{model}/converse",
            {"messages": [{"role": "user", "content": [{"text": "Go."}]}]}
            | ({"toolConfig": {"tools": specs}} if specs else {})
            | ({"system": [{"text": system}]} if system else {}),
        ),
    }[api]


def post(url, body):
    headers = {"authorization": f"Bearer {fake_bedrock.BEARER}", "content-type": "application/json"}
    try:
        answer = urllib.request.build_opener().open(urllib.request.Request(url, json.dumps(body).encode(), headers))
    except urllib.error.HTTPError as error:
        answer = error
    answer.close()


@pytest.fixture(params=APIS)
def ask(request, model):
    """Sends one request in an API. The first, with no change, is recorded in run.jsonl."""
    bedrock = fake_bedrock.Model()
    server = bedrock if request.param == "converse" else model
    server.brain = script()

    def send(more=None, **setup):
        path, body = request_in(request.param, **setup)
        post(server.url + path, body | (more or {}))

    with serving(bedrock):
        with replay.record("run.jsonl") as session:
            send()
        assert len(session.run.turns) == 1
        yield send


CHANGES = [
    ("tools", {"tools": [tool("search"), READ, MAIL]}, "the tool search was added"),
    ("tools", {"tools": [MAIL]}, "the tool read was removed"),
    ("tools", {"tools": []}, "the tool read was removed; the tool mail was removed"),
    ("tools", {"tools": [READ | {"name": "cat"}, MAIL]}, "the tool read was renamed to cat"),
    ("tools", {"tools": [tool("wipe"), MAIL]}, "the tool wipe was added; the tool read was removed"),
    ("tools", {"tools": [MAIL, READ]}, "the tools are the same, and only the order differs"),
    ("tools", {"tools": [tool("read", "Reads."), MAIL]}, "the description of the tool read changed"),
    ("tools", {"tools": [tool("read", "Read a file.", "a"), MAIL]}, "the definition of the tool read changed, at "),
    ("system", {"system": "Be kind."}, "the system prompt changed"),
    ("system", {"system": None}, "the system prompt changed"),
    ("model", {"model": "m-2"}, "the model changed from m-1"),
    ("top_k", {"more": {"topK": 3}}, "topK changed"),
]


def test_each_change_is_named_and_only_its_own_field_ignores_it(ask):
    for field, change, words in CHANGES:
        others = {"system", "tools", "model"} - {field}
        with pytest.raises(replay.Diverged) as raised, replay.play("run.jsonl", ignore_fields=others):
            ask(**change)
        assert raised.value.reason.startswith(words)
        with replay.play("run.jsonl", ignore_field=field):
            ask(**change)


def test_the_order_of_required_is_no_difference(ask):
    with replay.play("run.jsonl", output="again.jsonl"):
        ask(tools=[tool("read", "Read a file.", "ba"), MAIL])
    assert replay.diff("run.jsonl", "again.jsonl").same


def test_a_diff_ignores_the_same_fields(ask):
    with replay.record("new.jsonl"):
        ask(system="Be kind.", tools=[MAIL], model="m-2")
    changes = setup_changes_between(replay.load("run.jsonl"), replay.load("new.jsonl"))
    assert [change.field for change in changes] == ["model", "system", "tools"]
    assert as_json("diff run.jsonl new.jsonl --ignore-field system,tools --ignore-field model")["same"]
    assert as_json("diff run.jsonl new.jsonl --ignore-field system,model", 1)["kind"] == "tools"


def test_the_order_of_a_list_in_a_message_still_counts():
    assert Masks().difference({"required": ["a", "b"]}, {"required": ["b", "a"]})


def test_all_changes_are_named_at_once_with_their_values(model):
    model.brain = script()
    with replay.record("run.jsonl"):
        agent()
    with pytest.raises(replay.Diverged) as raised, replay.play("run.jsonl"):
        agent(system="Be kind.", model="claude-sonnet-4-5")
    assert raised.value.reason.splitlines() == [
        "the model changed from claude-haiku-4-5 to claude-sonnet-4-5; the system prompt changed",
        "Where the system prompt changed:",
        '  recorded: "Be brief."',
        '  now:      "Be kind."',
    ]


def test_a_redacted_secret_in_the_prompt_is_not_called_a_change(model):
    model.brain = script()
    with replay.record("run.jsonl"):
        agent(api="chat", system=f"The key is sk-ant-api03-{'a1B2' * 24}.")
    with pytest.raises(replay.Diverged) as raised, replay.play("run.jsonl"):
        agent(api="chat", system=f"The key is sk-ant-api03-{'c3D4' * 24}.", model="other")
    assert raised.value.reason == "the model changed from claude-haiku-4-5 to other"


@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
@pytest.mark.parametrize("tools", [None, "skip"])
def test_a_forks_live_model_gets_what_the_agent_sends_now(model, api, tools):
    model.brain = script("a", "b", "c")
    with replay.record("run.jsonl", hooks=failing):
        agent(api=api)
    model.seen.clear()
    with replay.fork("run.jsonl", at=3, tools=tools, ignore_fields=["system", "model"]):
        agent(api=api, system="Be kind.", model="claude-sonnet-4-5")
    assert [(seen.system, seen.body["model"]) for seen in model.seen] == [("Be kind.", "claude-sonnet-4-5")] * 2


def test_a_count_of_tokens_has_the_same_fields_ignored(model):
    def count(system):
        with client_for("anthropic", max_retries=0) as client:
            client.messages.count_tokens(model="claude-haiku-4-5", system=system, messages=[GO])
        agent(system=system)

    model.brain = script()
    with replay.record("run.jsonl"):
        count("Be brief.")
    with replay.play("run.jsonl", ignore_fields="system") as session:
        count("Be kind.")
    assert len(session.run.turns) == 1


def test_a_field_that_no_request_has_is_told_of(model):
    model.brain = script()
    with replay.record("run.jsonl"):
        agent()
    words = "'max_token' names no top-level field of any request. Did you mean 'max_tokens'"
    with pytest.warns(UserWarning, match=words), replay.play("run.jsonl", ignore_fields="max_token"):
        agent()
    assert words in report("diff run.jsonl run.jsonl --ignore-field max_token").stderr
    assert words in report("play run.jsonl --ignore-field max_token").stderr
    assert "top-level field" in refusal("play run.jsonl --ignore-field metadata.user_id")
    with pytest.raises(UsageError, match="cannot take 'messages'"):
        replay.play("run.jsonl", ignore_fields="messages")


def test_the_words_account_for_any_two_lists_of_tools():
    lists = [names for length in range(5) for names in permutations("abcd", length)]
    for before, after in product(lists[::2], lists):
        assert_accounted_for(before, after)


def assert_accounted_for(before, after):
    old, new = ({name: tool(name, name * 3) for name in names} for names in (before, after))
    summaries = [change.summary for change in tool_changes(old, new, Masks())]
    added = [f"the tool {name} was added" for name in after if name not in before]
    removed = [f"the tool {name} was removed" for name in before if name not in after]
    assert [each for each in summaries if "order" not in each] == added + removed
    assert bool(summaries) == (before != after)
    assert any("only the order" in each for each in summaries) == (before != after and set(before) == set(after))
