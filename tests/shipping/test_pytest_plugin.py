"""A user's own suite, recorded and played by the pytest plugin."""

from pathlib import Path

import pytest

from talk import retrying, script

SUITE = """
import os, urllib.request, anthropic, pytest, talk

early = anthropic.Anthropic()

def run_tool(name, args):
    open("ran", "a").write("x")
    return talk.failing(name, args)

@pytest.mark.parametrize("prompt", ["a/b", "a:b"])
@pytest.mark.replay(hooks=["run_tool"])
def test_unnamed(prompt):
    assert talk.agent(run_tool, prompt=prompt + os.environ.get("CHANGE", ""), client=early)[-1][0] == "Done."

@pytest.mark.replay("named.jsonl", guards=["no-retry"], hooks=["run_tool"])
def test_named(replay_session):
    talk.agent(run_tool)
    assert replay_session.actions[0].turn == 2

@pytest.mark.replay(vcr=True, tools="live")
def test_with_http():
    def fetch(name, args):
        with urllib.request.urlopen(os.environ["TOOL_URL"]) as response:
            return response.read().decode()
    talk.agent(fetch)

@pytest.mark.vcr
def test_beside_pytest_recording():
    assert os.environ["ANTHROPIC_BASE_URL"] == os.environ["TOOL_URL"]
"""


def asked_so_far(model):
    return len(model.seen), len(model.others), Path("ran").read_text()


@pytest.fixture
def suite(model, pytester, monkeypatch):
    model.brain = retrying
    monkeypatch.setenv("TOOL_URL", model.url)
    pytester.makepyfile(test_suite=SUITE)
    return pytester


@pytest.mark.slow
def test_a_recorded_suite_plays_with_no_model_and_no_tool_and_fails_where_the_agent_changed(suite, model, monkeypatch):
    suite.runpytest_subprocess("--replay-mode=record", "-n2").assert_outcomes(passed=5)
    assert len(list(Path("cassettes/test_suite").glob("test_unnamed*.jsonl"))) == 2
    assert Path("cassettes/named.jsonl").exists()
    before = asked_so_far(model)
    suite.runpytest_subprocess("-n2").assert_outcomes(passed=5)

    monkeypatch.setenv("CHANGE", " changed")
    diverged = suite.runpytest_subprocess()
    diverged.assert_outcomes(passed=3, failed=2)
    diverged.stdout.fnmatch_lines(["replay: diverged at turn 1: *", '*now:*"a/b changed"'])
    assert asked_so_far(model) == before


MARKED = """
import pytest, talk

@pytest.mark.replay({options})
def test_marked():
    talk.agent(talk.failing)
"""


@pytest.mark.parametrize("options", ["copy=True", "force=True"])
def test_a_test_can_be_recorded_whatever_options_of_a_play_its_marker_has(model, pytester, options):
    model.brain = script()
    pytester.makepyfile(MARKED.format(options=options))
    pytester.runpytest_inprocess("--replay-mode=record").assert_outcomes(passed=1)


def test_a_missing_cassette_says_how_to_record_it(pytester):
    pytester.makepyfile(MARKED.format(options=""))
    pytester.runpytest_inprocess().stdout.fnmatch_lines(["*there is no cassette*--replay-mode=record"])


def test_a_misspelt_option_of_the_marker_is_named(pytester):
    pytester.makepyfile(MARKED.format(options="gaurds=['spiral']"))
    done = pytester.runpytest_inprocess("--replay-mode=record")
    done.assert_outcomes(errors=1)
    done.stdout.fnmatch_lines(["replay: the marker has no option 'gaurds'.*"])


def test_a_failure_names_the_markers_argument_and_no_flag(model, pytester):
    model.brain = script("a")
    pytester.makepyfile(MARKED.format(options=""))
    pytester.runpytest_inprocess("--replay-mode=record").assert_outcomes(passed=1)
    pytester.runpytest_inprocess().stdout.fnmatch_lines(['replay: * with hooks=NAME* allow=* give tools="live"*'])
