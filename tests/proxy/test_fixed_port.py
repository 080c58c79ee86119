"""`--port N`, for an agent that is configured by file and that the user starts."""

import re
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

from harness import BARE_AGENT, as_json, refusal, replay
from talk import agent, client_for, script, stubborn


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command, status=0, interrupt=True):
    """Gives the base URL that the command prints for Anthropic."""
    with subprocess.Popen([sys.executable, "-m", "replay", *command.split()], stderr=subprocess.PIPE, text=True) as run:
        try:
            yield next(found[1] for line in run.stderr if (found := re.search(r"ANTHROPIC_BASE_URL=(\S+)", line)))
        finally:
            if interrupt:
                run.send_signal(signal.SIGINT)
            said = run.stderr.read()
    assert run.returncode == status, said


def talk_to(url):
    with client_for("anthropic", base_url=url) as client:
        return agent(client=client)


@pytest.mark.slow
def test_record_play_and_fork_serve_at_one_address_until_ctrl_c(model, port):
    model.brain = script("a", "b")
    with serving(f"record -o run.jsonl --port {port}") as url:
        recorded = talk_to(url)
    assert url.startswith(f"http://127.0.0.1:{port}/")
    with serving(f"play run.jsonl --tools live --port {port}"):
        assert talk_to(url) == recorded
    with serving(f"fork run.jsonl --at 3 --tools skip -o fork.jsonl --port {port}"):
        assert talk_to(url) == [("Done.", [])]
    assert (len(model.seen), len(as_json("show fork.jsonl")["turns"])) == (4, 3)


def test_a_stop_ends_the_serving(model, port):
    model.brain = stubborn
    with serving(f"record -o run.jsonl --guard max-turns=2 --port {port}", 3, interrupt=False) as url:
        talk_to(url)
    assert len(model.seen) == 2


def test_the_port_alone_and_another_users_address_are_turned_away(model, port, monkeypatch, tmp_path):
    model.brain = script()
    theirs = re.search(r"ANTHROPIC_BASE_URL=(\S+)", replay(f"record --port {port} -- python {BARE_AGENT}").stderr)[1]
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-user"))
    with serving(f"record -o run.jsonl --port {port}") as url:
        for base in (f"http://127.0.0.1:{port}", theirs):
            with pytest.raises(urllib.error.HTTPError) as turned_away:
                urllib.request.urlopen(f"{base}/v1/messages", b"{}")
            turned_away.value.close()
        talk_to(url)
    assert len(model.seen) == 2


def test_a_port_in_use_is_refused(model):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "already in use" in refusal(f"record --port {listener.getsockname()[1]} -- python {BARE_AGENT}")
