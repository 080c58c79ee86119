"""OpenRouter streams `reasoning_details` in fragments, and takes them back only whole."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.apis import DIALECTS

from harness import as_json
from talk import agent, client_for, retrying

TEXT, SUMMARY, SEALED = ({"type": f"reasoning.{kind}", "index": 0} for kind in ("text", "summary", "encrypted"))


def reasoner(seen):
    return [{"type": "reasoning", "text": f"Step {len(seen.steps)}."}, *retrying(seen)]


def thoughts(seen):
    return [detail["text"] for message in seen.body["messages"] for detail in message.get("reasoning_details") or ()]


def whole(details):
    reply = {"choices": [{"message": {"role": "assistant", "reasoning_details": details}}]}
    return DIALECTS["chat"].sent_back(reply)[0]["reasoning_details"]


def streaming_agent():
    """It leaves the reasoning out of its own history, as many do."""
    with client_for("chat") as client:
        create = client.chat.completions.create

        def without_reasoning(messages, **request):
            plain = (each if isinstance(each, dict) else each.model_dump(exclude_none=True) for each in messages)
            return create(messages=[each | {"reasoning_details": None} for each in plain], **request)

        client.chat.completions.create = without_reasoning
        return agent(api="chat", stream=True, client=client)


def test_a_hidden_turn_goes_back_with_its_reasoning_whole(model):
    model.brain = reasoner
    with replay.record("run.jsonl", guards="no-retry"):
        assert streaming_agent()[-1][0] == "Done."
    assert thoughts(model.seen[-1]) == ["Step 1.", "Step 2."]


def test_the_built_in_agent_sends_reasoning_back_whole(model):
    model.brain = reasoner
    with replay.record("run.jsonl", guards="no-retry"):
        streaming_agent()
    as_json("fork run.jsonl --at 1 -o fork.jsonl")
    assert thoughts(model.seen[-1]) == [f"Step {count}." for count in range(5)]


@pytest.mark.parametrize(
    ("fragments", "blocks"),
    [
        ([SUMMARY | {"summary": "a"}, SUMMARY | {"summary": "b"}], [SUMMARY | {"summary": "ab"}]),
        ([SEALED | {"data": "a"}, SEALED | {"data": "b"}], None),
        ([TEXT | {"text": "a"}, SEALED | {"data": "b"}, TEXT | {"text": "c"}], None),
        ([TEXT | {"text": "a", "id": "1"}, TEXT | {"text": "b", "id": "2"}], None),
        ([TEXT | {"text": "a"}, TEXT | {"text": "b", "index": 1}], None),
        (["odd", TEXT | {"text": 1}, TEXT | {"text": 2}], None),
    ],
    ids=["summary", "encrypted", "another kind between", "ids", "indexes", "odd shapes"],
)
def test_only_the_fragments_of_one_block_are_joined(fragments, blocks):
    assert whole(fragments) == (blocks or fragments)


@given(st.lists(st.lists(st.text(max_size=3), min_size=1, max_size=4), min_size=1, max_size=3), st.booleans())
def test_each_signature_stays_with_its_text_wherever_that_was_split(split_texts, numbered):
    fragments, blocks = [], []
    for at, pieces in enumerate(split_texts):
        block, signed = TEXT | {"index": at if numbered else 0}, {"signature": f"signature {at}"}
        fragments += [*(block | {"text": piece, "signature": None} for piece in pieces), block | signed]
        blocks.append(block | signed | {"text": "".join(pieces)})
    assert whole(fragments) == whole(blocks) == blocks
