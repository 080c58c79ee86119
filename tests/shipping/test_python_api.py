"""`replay.record`, `replay.play` and the clients that they redirect."""

import os

import pytest

import replay

from fake_model import Model
from harness import SPIRAL
from scripted_model import serving
from talk import (
    agent,
    client_for,
    script,
)


def test_a_client_made_earlier_is_redirected_and_put_back(model):
    model.brain, environment = script("a"), dict(os.environ)
    with client_for("anthropic", base_url=model.url) as client:
        with replay.record("run.jsonl", client=client, hooks="failing"):
            got = agent(client=client)
        assert (str(client.base_url).rstrip("/"), dict(os.environ)) == (model.url, environment)
        with replay.play("run.jsonl"):  # not named, and it still does not reach the model
            assert agent(client=client) == got
    assert len(model.seen) == 2


def test_a_run_shows_itself_in_a_notebook():
    assert "<iframe" in replay.load(SPIRAL)._repr_html_()


def test_the_blocks_own_exception_is_the_one_raised(model):
    model.brain = script("a")
    with pytest.raises(KeyError), replay.record("run.jsonl"):
        agent(lambda name, args: args["missing"])
    assert replay.load("run.jsonl").cut_off
    with pytest.raises(ZeroDivisionError), replay.play("run.jsonl", tools="live"):
        _ = 1 / 0


def test_guards_may_be_objects():
    class NoShell(replay.Guard):
        def before_call(self, call):
            return replay.Refuse("No shell.") if call.name == "run_command" else None

    for guard in (NoShell, NoShell()):
        (action,) = replay.actions(SPIRAL, guard)
        assert (action.turn, action.guard) == (5, "NoShell")


def test_clients_of_two_servers_are_refused_and_one_servers_key_never_goes_to_the_other(model):
    model.brain, other = script(), Model()
    other.brain = script()
    with serving(other), client_for("chat") as ours, client_for("chat", base_url=f"{other.url}/v1") as theirs:
        with (
            pytest.raises(replay.ReplayError, match="different base URLs"),
            replay.record("run.jsonl", client=[ours, theirs]),
        ):
            pass
        with replay.record("run.jsonl", client=theirs):
            agent(api="chat", client=ours)
            agent(api="chat", client=theirs)
    assert (len(model.seen), len(other.seen)) == (1, 1)


def test_in_play_no_client_reaches_a_model(model):
    model.brain, other = script(), Model()
    with replay.record("run.jsonl"):
        made_inside = client_for("anthropic")
        got = agent(client=made_inside)
    with serving(other), made_inside, client_for("anthropic", base_url=other.url) as stranger:
        for client in (made_inside, stranger):
            with replay.play("run.jsonl"):
                assert agent(client=client) == got
        with replay.record("again.jsonl"):
            agent(client=made_inside)
    assert (len(model.seen), other.seen) == (2, [])


def test_an_unrelated_decorated_function_holds_no_tool_still(model):
    unrelated, model.brain = replay.tool(lambda: None), script("a")
    with replay.record("run.jsonl"):
        agent()
    with pytest.raises(replay.ReplayError, match="would run them again"), replay.play("run.jsonl"):
        unrelated()


@pytest.mark.parametrize("opener", [replay.load, replay.actions, replay.play, replay.fork])
def test_a_warning_about_a_file_names_the_callers_line(opener, tmp_path):
    torn = tmp_path / "torn.jsonl"
    torn.write_bytes(SPIRAL.read_bytes()[:-10])
    with pytest.warns(UserWarning, match="torn.jsonl") as caught:
        opener(torn)
    assert {each.filename for each in caught} == {__file__}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": "pretend"}, "tools= takes 'recorded', 'dry-run', 'live' or 'skip'"),
        ({"hooks": [7]}, "hooks= takes functions and their names, and not 7"),
        ({"hooks": "no_such_tool"}, "no such function is loaded"),
        ({"client": object()}, "client= takes a client of"),
        ({"budget": 1, "price": "3"}, "price= takes dollars .* and not '3'"),
        ({"error_pattern": "("}, r"error_pattern='\(' is no regular"),
        ({"say": {2.1: "Hurry."}}, "write the place 2.1 as a text"),
        ({"say": {2: 7}}, "it takes a text, and not 7"),
    ],
)
def test_an_argument_that_cannot_work_is_refused_before_the_block(model, options, message):
    with pytest.raises(replay.ReplayError, match=message), replay.fork(SPIRAL, at=2, output="fork.jsonl", **options):
        pytest.fail("the block ran")


def test_one_process_holds_the_tools_of_one_run_at_a_time(model):
    with (
        pytest.raises(replay.ReplayError, match="already on in this process"),
        replay.record("outer.jsonl", hooks="failing"),
        replay.record("inner.jsonl", hooks="failing"),
    ):
        pytest.fail("the block ran")
