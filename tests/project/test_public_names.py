"""Programs are written against these names and arguments. Add to the lists on purpose, and never take from them."""

import inspect
from operator import attrgetter
from pathlib import Path

import pytest

import replay

SIGNATURES = {
    "Action": "(turn, guard, action, message, conversation=1, moment='before_call', call=None, edits=<factory>, "
    "summary=None, exact=True)",
    "Advise": "(message)",
    "Curate": "(message, edits, summary=None)",
    "Diverged": "(turn, reason)",
    "Guard": "()",
    "Guard.after_call": "(self, call)",
    "Guard.after_turn": "(self, turn)",
    "Guard.before_call": "(self, call)",
    "Guard.before_turn": "(self, turn)",
    "Guards": "(*guards, error_pattern=None, summarise=None)",
    "Guards.failed": "(self)",
    "Guards.prepare": "(self, request)",
    "Guards.run_tools": "(self, reply, run_tool)",
    "NextTurn": "(number, conversation, from_user, outlook)",
    "Referee": "(*guards, error_pattern=None, on_action=None)",
    "Referee.before_turn": "(self, prompt=None, *, model='', request=None, max_tokens=None)",
    "Referee.for_new_run": "(self)",
    "Referee.judge": "(self, calls=(), *, text='', usage=None, model='')",
    "Referee.raise_if_stopped": "(self)",
    "Referee.result": "(self, call, result, *, failed=False)",
    "Ruling": "(call, refusal=None)",
    "Refuse": "(message)",
    "Run": "(turns, source='', index=0, solved=None, cut_off=False, actions=(), entries=(), warnings=(), "
    "secrets=frozenset())",
    "Run.all": "(self, kind)",
    "Run.first": "(self, kind)",
    "Run.with_error_text": "(self, error_text)",
    "Stop": "(message)",
    "Stopped": "(turn, guard, reason)",
    "ToolCall": "(name, args, id='', turn=0, position=0, result=None, failed=False, flagged=False, refused=False, "
    "delivered=True, seconds=None, signature='')",
    "Turn": "(number, conversation=1, text='', calls=(), prompt=None, usage=None, model='', seconds=None, "
    "reported_cost=None, thinking='', server_calls=(), setup=None, exchange=None)",
    "Usage": "(input_tokens=0, output_tokens=0, cache_read=0, cache_write=0, cache_write_1h=0)",
    "actions": "(run, *guards)",
    "fork": "(path, *, output=None, client=None, at=None, guards=(), append_system=None, model=None, hooks=(), "
    "tools=None, ignore=(), upstream=None, error_pattern=None, force=False)",
    "langchain.guards": "(*guards, error_pattern=None, on_action=None)",
    "openai_agents.guards": "(*guards, error_pattern=None, on_action=None, hooks=None)",
    "pydantic_ai.guards": "(*guards, error_pattern=None, on_action=None)",
    "load": "(path, *, error_pattern=None, text_calls=None)",
    "play": "(path, *, client=None, guards=(), hooks=(), tools=None, ignore=(), expect=None, keep_going=False, "
    "output=None, error_pattern=None, force=False)",
    "record": "(path, *, client=None, guards=(), hooks=(), workspace=None, upstream=None, error_pattern=None, "
    "force=False)",
    "tool": "(function)",
}
ADAPTERS = {"langchain", "openai_agents", "pydantic_ai"}
# Of classes that replay makes itself, and properties.
ATTRIBUTES = {
    "Action": {"acts"},
    "Guard": {"shared"},
    "ReplayError": {"exit_status"},
    "Run": {"calls", "conversations", "edits", "finished", "stop"},
    "Session": {"__enter__", "__exit__", "actions", "run", "workspace"},
    "ToolCall": {"answered", "place"},
    "Turn": {"outlook"},
    "Usage": {"total"},
}


def test_the_public_names_are_those_listed_here():
    listed = {name.partition(".")[0] for name in (*SIGNATURES, *ATTRIBUTES)} - ADAPTERS
    assert set(replay.__all__) == listed
    assert {getattr(replay, name).__name__ for name in listed} == listed


@pytest.mark.parametrize("name", SIGNATURES)
def test_old_calls_still_fit(name):
    """A new parameter needs a default, and may not move one that is passed by position."""
    promised = {word.lstrip("*").partition("=")[0] for word in SIGNATURES[name][1:-1].split(", ")}
    now = list(inspect.signature(attrgetter(name)(replay)).parameters.values())
    old = [each.replace(annotation=each.empty) for each in now if each.name in promised]
    assert str(inspect.Signature(old)) == SIGNATURES[name]
    for place, new in enumerate(now):
        if new.name not in promised:
            assert new.default is not new.empty, new
            moved = [each for each in now[place:] if each.name in promised and each.kind != each.KEYWORD_ONLY]
            assert moved == []


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_released_attributes_are_kept(name):
    assert ATTRIBUTES[name] - set(dir(getattr(replay, name))) == set()


def test_tuples_unpack_as_they_did():
    tuples = (replay.Usage, replay.NextTurn, replay.Curate, replay.Advise, replay.Refuse, replay.Stop)
    assert [len(each._fields) for each in tuples] == [5, 4, 3, 1, 1, 1]


def test_verdicts_of_different_kinds_are_not_equal():
    def verdicts():
        return [replay.Advise("x"), replay.Refuse("x"), replay.Stop("x"), replay.Stop("y"), replay.Curate("x", {})]

    others = [*verdicts(), ("x",), ("x", {}, None), None]
    for at, verdict in enumerate(verdicts()):
        assert [place for place, other in enumerate(others) if verdict == other or other == verdict] == [at]
        assert [place for place, other in enumerate(others) if not (verdict != other and other != verdict)] == [at]
    assert len({*verdicts()[:4], *verdicts()[:4]}) == 4


def test_the_package_says_that_it_is_typed():
    assert (Path(replay.__file__).parent / "py.typed").exists()
