"""Servers that copy Chat Completions, each in its own way."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.apis.openai_chat import merged

from fake_model import sse
from provider_replies import GO, changing, paths
from talk import agent, client_for, request_for, results_for, script


def streaming(deltas_of):
    def answer(handler):
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        choices = [{"index": 0, "delta": delta} for delta in deltas_of(handler.seen)]
        choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
        events = [*(head | {"choices": [choice]} for choice in choices), "[DONE]"]
        handler.answer(200, b"".join(map(sse, events)), {"content-type": "text/event-stream"})

    return lambda seen: answer


def whole_call(seen, path, index=0):
    function = {"name": "read", "arguments": json.dumps({"path": path})}
    return {"index": index, "id": f"{path}{len(seen.steps)}", "type": "function", "function": function}


def lenient_agent(turns):
    """Reads a stream by hand, as clients of such servers do. Gives each reply's text and paths."""
    history, got = [GO], []
    with client_for("chat") as client:
        for _ in range(turns):
            chunks = client.chat.completions.create(**request_for("chat", history), stream=True)
            deltas = [chunk.choices[0].delta.to_dict(warnings=False) for chunk in chunks]
            calls = [each for delta in deltas for each in delta.get("tool_calls") or ()]
            text = "".join(delta["content"] for delta in deltas if isinstance(delta.get("content"), str))
            got.append((text, [json.loads(each["function"]["arguments"])["path"] for each in calls]))
            history += [{"role": "assistant", "content": text, "tool_calls": calls}]
            history += results_for("chat", [(each["id"], "ERROR") for each in calls])
    return got


THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}


@pytest.mark.parametrize(
    "deltas_of",
    [
        lambda seen, wanted: [
            {"role": "assistant", "content": ""},
            {"content": [THOUGHT]},
            {"content": "Reading.", "tool_calls": [whole_call(seen, path, at) for at, path in enumerate(wanted)]},
        ],
        lambda seen, wanted: [
            {"role": "assistant", "content": "Reading.", "reasoning": "Hm."},
            *({"tool_calls": [whole_call(seen, path)]} for path in wanted),
        ],
        lambda seen, wanted: [
            {"role": "assistant", "reasoning": "Hm.", "channel": "analysis"},
            {"content": "Reading."},
            {"tool_calls": [whole_call(seen, path, at) for at, path in enumerate(wanted)]},
        ],
    ],
    ids=["Mistral's list of content", "Ollama's index 0", "Groq's channel"],
)
def test_the_streams_of_compatible_servers_are_guarded_and_played(model, deltas_of):
    model.brain = streaming(lambda seen: deltas_of(seen, [["a"], ["a", "b"], [], ["c"]][len(seen.steps)]))
    expected = [("Reading.", ["a"]), ("Reading.", ["b"]), ("Reading.", ["c"])]
    with replay.record("run.jsonl", guards="no-retry") as session:
        assert lenient_agent(3) == expected
    assert paths(model.seen[-1]) == ["a", "a", "b"]
    assert {(turn.text, turn.thinking) for turn in session.run.turns} == {("Reading.", "Hm.")}
    with replay.play("run.jsonl", tools="live"):
        assert lenient_agent(3) == expected


@given(st.lists(st.text(max_size=8), min_size=1, max_size=4), st.integers(1, 30), *[st.booleans()] * 3)
def test_calls_stay_apart_however_a_server_marks_their_pieces(wanted, size, counts, has_ids, repeats_head):
    texts, deltas = [json.dumps({"path": path}) for path in wanted], []
    for number, text in enumerate(texts):
        for at in range(0, len(text), size):
            piece = {"index": number * counts, "function": {"arguments": text[at : at + size]}}
            if at == 0 or repeats_head:
                piece["function"]["name"] = "read"
                piece["id"] = f"call{number}" if has_ids else ""
            deltas.append({"tool_calls": [piece]})
    assert [each["function"]["arguments"] for each in merged(deltas)["tool_calls"]] == texts


def test_a_plain_reply_keeps_its_list_of_content_when_a_call_is_refused(model):
    content = [THOUGHT, {"type": "text", "text": "Reading."}]
    model.brain = changing(script("bad", "bad a"), lambda reply: reply["choices"][0]["message"].update(content=content))
    with replay.record("run.jsonl", guards="no-retry"), pytest.warns(UserWarning, match="serializer"):
        assert [text for text, _ in agent(api="chat")] == [content] * 3
