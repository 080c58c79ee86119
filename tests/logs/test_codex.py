"""Codex's session logs."""

import pytest

import replay
from replay.model.usage import Usage

from made_up_logs import calls_of, saved


def item(**payload):
    return {"type": "response_item", "payload": payload}


def message(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return item(type="message", role=role, content=[{"type": kind, "text": text}])


def totals(sent, received, cached):
    usage = {"input_tokens": sent, "output_tokens": received, "cached_input_tokens": cached}
    return {"type": "event_msg", "payload": {"type": "token_count", "info": {"total_token_usage": usage}}}


START = [{"type": "session_meta", "payload": {"id": "s"}}, message("developer", "Be brief."), message("user", "Go.")]
CALL = item(type="function_call", call_id="a", name="shell", arguments="{}")
OUTPUT = item(type="function_call_output", call_id="a", output="text")
DONE = message("assistant", "Done.")


@pytest.mark.parametrize(
    "lines",
    [
        [totals(10, 1, 4), CALL, OUTPUT, totals(30, 3, 13), DONE],
        [CALL, totals(10, 1, 4), OUTPUT, DONE, totals(30, 3, 13)],
        [CALL, OUTPUT, totals(10, 1, 4), totals(10, 1, 4), DONE, totals(30, 3, 13)],
    ],
    ids=["before the reply", "after the reply", "after the result, and twice"],
)
def test_running_totals_become_each_turns_tokens(lines):
    run = replay.load(saved([*START, *lines], "rollout.jsonl"))
    assert calls_of(run) == [[("shell", "text")], []]
    assert [turn.usage for turn in run.turns] == [Usage(10, 1, cache_read=4), Usage(20, 2, cache_read=9)]


def test_a_developers_message_is_not_the_users():
    (turn,) = replay.load(saved([*START, DONE], "rollout.jsonl")).turns
    assert (turn.prompt, [(aside.role, aside.text) for aside in turn.asides]) == ("Go.", [("system", "Be brief.")])


PARENT = [*START, CALL, OUTPUT, totals(10, 1, 4), DONE, totals(30, 3, 13)]
FORKED = {"type": "session_meta", "payload": {"id": "f", "forked_from_id": "s"}}
OWN = [message("user", "Again."), DONE, totals(70, 7, 38)]


def at(second, lines):
    return [line | {"timestamp": f"2026-01-01T00:00:{second:02}Z"} for line in lines]


@pytest.mark.parametrize("parent", ["2026/01/02/old.jsonl", "2025/12/31/rollout-s.jsonl", None])
def test_a_fork_has_only_its_own_turns_and_tokens(parent):
    if parent:
        saved([*PARENT, message("user", "Later."), DONE], parent)
    lines = at(0, [FORKED, *PARENT, OWN[0]]) + at(0 if parent else 5, OWN[1:])
    (turn,) = replay.load(saved(lines, "2026/01/02/fork.jsonl")).turns
    assert (turn.prompt, turn.usage) == ("Again.", Usage(40, 4, cache_read=25))


def test_a_fork_that_cannot_be_told_from_its_parent_is_refused():
    with pytest.raises(replay.ReplayError, match="Put that session's log in the same folder"):
        replay.load(saved(at(0, [FORKED, *PARENT, *OWN]), "fork.jsonl"))


def test_tokens_written_to_the_cache_are_counted():
    first, second = totals(100, 1, 20), totals(300, 3, 120)
    for line, written in ((first, 30), (second, 80)):
        line["payload"]["info"]["total_token_usage"]["cache_write_input_tokens"] = written
    run = replay.load(saved([*START, CALL, first, OUTPUT, DONE, second], "rollout.jsonl"))
    assert [turn.usage for turn in run.turns] == [Usage(100, 1, 20, 30), Usage(200, 2, 100, 50)]


def test_instructions_that_the_log_has_twice_are_shown_once():
    session = {"type": "session_meta", "payload": {"id": "s", "base_instructions": {"text": "Be brief."}}}
    tools = item(type="additional_tools", role="developer", tools=[])
    (turn,) = replay.load(saved([session, tools, *START[1:], DONE], "rollout.jsonl")).turns
    assert [aside.text for aside in turn.asides] == ["Be brief."]
