"""Play and fork put redacted values back, for their owner only. Only our own placeholders are wildcards."""

import json
import os
import re
import stat
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import replay
from replay.cassette.restore import restored
from replay.secrets.placeholders import Digests
from replay.tools.tool_http import recorded_http

from harness import as_json, edit, lines_of, report
from scripted_model import call, say
from talk import agent, every_way, script

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PASSWORD = "open-sesame"


def grepping(word):
    return lambda seen: [say(f"Found {word}.")] if seen.steps else [call("read", path=f"grep -c {word}")]


def echo(name, args):
    return f"ran {args['path']}"


def as_another_user(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("../other-state").resolve()))


@pytest.fixture
def recorded(model, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    model.brain = grepping(PASSWORD)
    with replay.record("run.jsonl"):
        return agent(echo)


@every_way
def test_play_and_fork_put_a_value_back(model, monkeypatch, api, stream):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    model.brain = grepping("postgres")
    with replay.record("run.jsonl"):
        got = agent(echo, api, stream)
    with replay.play("run.jsonl", tools="live"):
        assert agent(echo, api, stream) == got
    with replay.fork("run.jsonl", at=2, tools="live", output="fork.jsonl"):
        agent(echo, api, stream)
    assert model.seen[-1].steps == [("read", {"path": "grep -c postgres"}, "ran grep -c postgres")]
    assert "postgres" not in Path("run.jsonl").read_text() + Path("fork.jsonl").read_text()


def test_hooked_results_and_files_get_their_values_back(model, monkeypatch):
    files = {"db.ini": "password=pässword".encode(), "db.bin": b"\xff" + "pässword".encode()}
    monkeypatch.setenv("DB_PASSWORD", "pässword")
    for name, content in files.items():
        Path(name).write_bytes(content)
    model.brain = script("a")

    @replay.tool
    def settings(name, args):
        return json.dumps({"password": "pässword"})

    with replay.record("../run.jsonl", workspace="."):
        agent(settings)
    with replay.fork("../run.jsonl", at=2, output="../fork.jsonl") as session:
        agent(settings)
    assert model.seen[-1].results == ['{"password": "p\\u00e4ssword"}']
    assert {name: (session.workspace / name).read_bytes() for name in files} == files
    assert not re.search("ä|u00e4", Path("../run.jsonl").read_text() + Path("../fork.jsonl").read_text())


def test_a_restored_value_is_no_wildcard(recorded):
    with pytest.raises(replay.Diverged), replay.play("run.jsonl", tools="live"):
        agent(lambda name, args: "ran grep -c other")


def test_a_strangers_cassette_cannot_read_the_environment(recorded, monkeypatch):
    as_another_user(monkeypatch)
    with pytest.warns(UserWarning, match='restore="DB_PASSWORD"'), replay.play("run.jsonl", tools="live"):
        assert agent(echo)[-1][0] == "Found [REDACTED:DB_PASSWORD]."


def test_a_placeholder_cannot_be_pointed_at_another_variable(recorded, monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", "not-for-the-cassette")
    monkeypatch.delenv("DB_PASSWORD")
    edit("run.jsonl", "DB_PASSWORD", "OTHER_TOKEN")
    with pytest.warns(UserWarning, match="OTHER_TOKEN was not restored"), replay.play("run.jsonl", tools="live"):
        assert agent(echo)[-1][0] == "Found [REDACTED:OTHER_TOKEN]."


@every_way
def test_a_value_is_restored_by_name_and_written_with_its_name(model, monkeypatch, api, stream):
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    model.brain = grepping(PASSWORD)
    with replay.record("run.jsonl"):
        agent(echo, api, stream)
    as_another_user(monkeypatch)
    monkeypatch.setenv("A_TOKEN", 'a "new" one')
    monkeypatch.setenv("DB_PASSWORD", 'a "new" one')
    model.brain = grepping("it")
    with replay.fork("run.jsonl", at=2, tools="live", restore="DB_PASSWORD", output="fork.jsonl"):
        agent(echo, api, stream)
    assert model.seen[-1].results == ['ran grep -c a "new" one']
    assert replay.load("fork.jsonl").calls[0].result.startswith("ran grep -c [REDACTED:DB_PASSWORD")
    assert "new" not in Path("fork.jsonl").read_text()


def test_the_password_inside_a_url_is_restored_by_name(model, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", f"postgres://app:{PASSWORD}@db/shop")
    model.brain = grepping(PASSWORD)
    with replay.record("run.jsonl"):
        agent(echo)
    monkeypatch.setenv("DATABASE_URL", "postgres://ci:another-one@localhost/shop")
    with replay.play("run.jsonl", tools="live", restore="DATABASE_URL"):
        assert agent(echo)[-1][0] == "Found another-one."


def test_a_name_that_restores_nothing_is_pointed_out(recorded):
    with pytest.warns(UserWarning, match='restore="PATH": .* no placeholder'):
        replay.play("run.jsonl", tools="live", restore="PATH")
    with pytest.raises(replay.ReplayError, match='restore="NOT_SET": there is no such variable'):
        replay.play("run.jsonl", restore="NOT_SET")


def test_an_unrestored_value_matches_as_many_words(model, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "correct horse battery")
    model.brain = script()
    with replay.record("run.jsonl"):
        agent(prompt="Use correct horse battery.")
    monkeypatch.delenv("DB_PASSWORD")
    with pytest.warns(UserWarning, match="DB_PASSWORD"):
        matching, shorter = replay.play("run.jsonl"), replay.play("run.jsonl")
    with matching:
        agent(prompt="Use three other\nwords.")
    with pytest.raises(replay.Diverged), shorter:
        agent(prompt="Use one.")


def test_a_placeholder_that_passed_through_a_strangers_play_is_still_restored(recorded, monkeypatch):
    with monkeypatch.context() as other:
        as_another_user(other)
        with pytest.warns(UserWarning, match="DB_PASSWORD"), replay.play("run.jsonl", tools="live", output="b.jsonl"):
            agent(echo)
    with replay.play("b.jsonl", tools="live"):
        assert agent(echo) == recorded


def test_the_proxys_address_and_the_dummy_key_match_with_no_warning(model, monkeypatch):
    def print_environment(name, args):
        return f"{os.environ['ANTHROPIC_BASE_URL']} {os.environ['ANTHROPIC_API_KEY']}"

    model.brain = script("a")
    with replay.record("run.jsonl"):
        got = agent(print_environment)
    with replay.play("run.jsonl", tools="live", output="again.jsonl"):
        assert agent(print_environment) == got
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    for path in ("run.jsonl", "again.jsonl"):
        with replay.play(path, tools="live"):
            assert agent(print_environment) == got
    assert as_json("diff run.jsonl again.jsonl")["same"]


def test_the_error_pattern_outlasts_restoring(recorded):
    run, _ = restored(replay.load("run.jsonl", error_pattern="^ran"), [])
    assert [(call.result, call.failed) for call in run.calls] == [(f"ran grep -c {PASSWORD}", True)]


def test_the_key_is_private_and_the_same_for_all_who_make_it_at_once():
    with ThreadPoolExecutor(8) as pool:
        digests = set(pool.map(lambda _: Digests(may_create_key=True).of(PASSWORD), range(8)))
    (key,) = Path(os.environ["XDG_STATE_HOME"], "replay").iterdir()
    assert (len(digests), stat.S_IMODE(key.stat().st_mode)) == (1, 0o600)


def test_a_state_folder_that_cannot_be_written_costs_no_recording(model, monkeypatch):
    Path(os.environ["XDG_STATE_HOME"]).write_text("a file, and no folder")
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    model.brain = grepping(PASSWORD)
    with replay.record("run.jsonl"):
        got = agent(echo)
    assert PASSWORD not in Path("run.jsonl").read_text()
    with replay.play("run.jsonl", tools="live", restore="DB_PASSWORD"):
        assert agent(echo) == got


def test_recordings_by_two_users_do_not_differ_by_their_digests(recorded, monkeypatch):
    as_another_user(monkeypatch)
    with replay.record("theirs.jsonl"):
        agent(echo)
    ours, theirs = (lines_of(path)[2]["text"] for path in ("run.jsonl", "theirs.jsonl"))
    assert ours != theirs
    assert as_json("diff run.jsonl theirs.jsonl")["same"]


@pytest.mark.parametrize("text", ["[REDACTED]", "[REDACTED:DB_PASSWORD]", "[REDACTED::x]", "the placeholder itself"])
def test_text_that_reads_like_a_placeholder_is_plain_text(recorded, model, text):
    if text == "the placeholder itself":
        text = re.search(r"\[REDACTED.*?\]", Path("run.jsonl").read_text())[0]
    model.brain = lambda seen: [say(f"{text} is not {PASSWORD}")]
    with replay.record("filtered.jsonl"):
        got = agent(prompt=f"Mail {text} now.")
    assert replay.load("filtered.jsonl").turns[0].prompt == f"Mail {text} now."
    with replay.play("filtered.jsonl"):
        assert agent(prompt=f"Mail {text} now.") == got
    with pytest.raises(replay.Diverged), replay.play("filtered.jsonl"):
        agent(prompt="Mail ann@example.com now.")
    for leaked in ("ann@example.com", "sk-ant-api03-abcdefgh"):
        with replay.record("leaky.jsonl", force=True):
            agent(prompt=f"Mail {leaked} now.")
        assert not as_json("diff filtered.jsonl leaky.jsonl", 1)["same"]


def test_format_1_keeps_its_wildcards_even_in_a_copy(model):
    model.brain = script()
    with replay.record("old.jsonl"):
        agent(prompt="Use [REDACTED] now.")
    edit("old.jsonl", '"format":3', '"format":1')
    report("play old.jsonl -o copy.jsonl")
    with replay.fork("old.jsonl", at=2, output="fork.jsonl"):
        agent(prompt="Use [REDACTED] now.")
        agent(prompt="And more.")
    for path in ("old.jsonl", "copy.jsonl", "fork.jsonl"):
        assert replay.load(path).turns[0].prompt == "Use [REDACTED] now."
        with replay.play(path):
            agent(prompt="Use anything now.")
            if path == "fork.jsonl":
                agent(prompt="And more.")


def test_a_tools_http_is_redacted_and_restored(model, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "scripted")

    def fetch(key):
        with urllib.request.urlopen(f"{model.url}/models?api_key={key}") as response:
            return json.load(response)["data"][0]["id"]

    model.brain = script()
    with replay.record("run.jsonl"), recorded_http(Path("http.yaml"), True, (), pytest.fail):
        agent()
        fetch(PASSWORD)
    assert not re.search(f"scripted|{PASSWORD}", Path("http.yaml").read_text())
    with replay.play("run.jsonl"), recorded_http(Path("http.yaml"), False, (), pytest.fail):
        agent()
        assert fetch("another-key") == "scripted"
    assert len(model.others) == 1
