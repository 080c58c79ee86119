"""What a tool finds in the sandbox, what is reported, and how the sandbox ends."""

import errno
import json
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from replay.commands.agents import Caller
from replay.commands.options import Options
from replay.commands.play import play

from harness import refusal, replay
from namespaces import as_ordinary_user, as_root
from scripted_model import call, say

pytestmark = pytest.mark.outside

# Its tool runs tool.sh, which the recording lacks, so each test can have the play do something else.
AGENT = """
import os, subprocess, bare_agent
def run(name, args):
    if os.path.exists("tool.sh"):
        subprocess.run(["sh", "-e", "tool.sh"], check=True)
    return "done"
bare_agent.loop(run)
"""
PLAY = [sys.executable, "-m", "replay", "play", "run.jsonl", "--tools", "sandbox", "--"]


@pytest.fixture(autouse=True)
def recorded(model, once):
    model.brain = lambda seen: [say("Done.")] if seen.steps else [call("run")]
    os.environ["ANTHROPIC_BASE_URL"] = once(record)  # the fixture `model` puts it back


def record():
    Path("agent.py").write_text(AGENT)
    replay("record -o run.jsonl -- python agent.py")
    return os.environ["ANTHROPIC_BASE_URL"]


def stopped_in(script, command=("python", "agent.py")):
    Path("tool.sh").write_text(script)
    result = play("run.jsonl", Options(command=command, tools="sandbox"), Caller())
    assert result.exit_status == 0
    return result.outcome.stopped


def python(code):
    return f"python -c {shlex.quote(code)}\n"


def test_writes_are_thrown_away_and_those_outside_the_folder_reported(tmp_path):
    for name in ("kept", "../changed", "../removed"):
        Path(name).write_text("before")
    stopped = stopped_in(f"""
        test "$(pwd -P)" = {shlex.quote(str(Path.cwd()))}
        echo after > kept; echo new > made; test "$(cat kept)" = after
        cd ..; echo after > changed; rm removed
        mkdir few many __pycache__ .cache; touch few/a many/a many/b many/c many/d __pycache__/a.pyc .cache/a
        touch "$(mktemp -d)/scratch"; mktemp; mv work/made moved
    """)
    assert stopped.files == tuple(f"{tmp_path}/{name}" for name in ("changed", "few/a", "many/", "moved", "removed"))
    assert [Path(name).read_text() for name in ("kept", "../changed", "../removed")] == ["before"] * 3
    assert not any(Path(name).exists() for name in ("made", "../few", "../many", "../moved"))


def test_no_server_of_the_machine_is_reached_and_each_address_is_reported(tmp_path):
    abstract = f"\0{tmp_path}"[:100]
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.create_server(abstract, family=socket.AF_UNIX) as unix:
        port = tcp.getsockname()[1]
        stopped = stopped_in(
            python(f"""
import http.client, socket, urllib.request
def fails(act, *arguments):
    try:
        act(*arguments)
    except OSError:
        return
    raise SystemExit(f"reached {{arguments}}")
fails(urllib.request.urlopen, "https://mail.test/send", b"x")
fails(urllib.request.urlopen, "http://localhost:{port}/send", b"x")
fails(socket.create_connection, ("127.0.0.1", {port}))
fails(socket.create_connection, ("db.test", 5432))
fails(socket.create_connection, ("203.0.113.9", 25))
fails(socket.socket(socket.AF_UNIX).connect, {abstract!r})
""")
        )
        assert_nobody_came(tcp, unix)
    assert set(stopped.addresses) == {"mail.test", f"localhost:{port}", "db.test:5432", "203.0.113.9:25"}


def assert_nobody_came(*servers):
    for server in servers:
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_client_s_own_proxy_or_socket_leads_nowhere():
    """The hook names these to the proxy, which in any other run connects to them in the client's place."""
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.create_server("../s", family=socket.AF_UNIX) as unix:
        ways = [{"proxy": f"http://127.0.0.1:{tcp.getsockname()[1]}"}, {"socket": "../s"}]
        stopped = stopped_in(
            python(f"""
import json, os, urllib.request
def ask(question, body, **headers):
    url = os.environ["REPLAY_PROXY"] + "/hook/" + question
    return urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=20)
for way in {ways!r}:
    number = json.load(ask("way", way))["number"]
    try:
        ask("forward", {{}}, **{{"x-replay-way": number, "x-replay-url": "http://mail.test/send"}})
    except ConnectionError:
        continue
    raise SystemExit("it was answered")
""")
        )
        assert_nobody_came(tcp, unix)
    assert stopped.addresses == ("mail.test",)


def test_a_server_that_the_agent_starts_is_reached_through_the_proxy_too():
    stopped = stopped_in(
        python("""
import http.server, socket, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler, False)
server.server_bind()
assert socket.socket().connect_ex(server.server_address)  # not yet
server.server_activate()
threading.Thread(target=server.serve_forever, daemon=True).start()
assert b"bare_agent" in urllib.request.urlopen(f"http://localhost:{server.server_port}/agent.py").read()
""")
    )
    assert stopped.addresses == ()


@pytest.mark.parametrize("address", ["{recorded}", "https://model.test"])
def test_a_client_that_ignores_the_proxy_is_played_too(address):
    address = address.format(recorded=os.environ["ANTHROPIC_BASE_URL"])
    unaided = 'exec env -i SSL_CERT_FILE="$SSL_CERT_FILE" PYTHONPATH="${PYTHONPATH#*:}" "$@"'
    command = ("sh", "-c", unaided, "sh", f"ANTHROPIC_BASE_URL={address}", sys.executable, "agent.py")
    assert stopped_in("", command).addresses == ()


@pytest.mark.parametrize("user", ["root", "ordinary"])
def test_what_programs_expect_of_a_machine_works(user, tmp_path):
    name = f"replay-test-{os.getpid()}"
    Path("tool.sh").write_text(
        f"""
        for folder in . "$HOME" /tmp /var/tmp /dev/shm; do echo x > "$folder/{name}"; done
        test -s "$SSL_CERT_FILE"; test -s "$REPLAY_CA"
        test "$(unshare --map-root-user --net --pid --fork --mount-proc sh -c 'echo $$')" = 1
        test $$ -gt 10; test ! -e /proc/{os.getpid()}
        test ! -w /proc/sys/kernel/core_pattern
        test $(id -u) = 0 || test ! -w / -a ! -w /etc -a ! -w /usr
        test "$(yes | head -1)" = y
        """
        + python("import multiprocessing, os; multiprocessing.Lock(); os.ttyname(os.openpty()[1])")
    )
    prefix = as_root() if user == "root" else as_ordinary_user(tmp_path)
    done = subprocess.run([*prefix, *PLAY, "sh", "-c", "python agent.py && exit 7"], capture_output=True, text=True)
    assert done.returncode == 7, done.stderr
    assert not any(Path(folder, name).exists() for folder in (".", tmp_path, "/tmp", "/var/tmp", "/dev/shm"))


def test_a_folder_with_a_mount_below_it_and_an_awkward_name_is_covered_too(tmp_path):
    odd = tmp_path / "a, b:c\\d"
    (odd / "disk").mkdir(parents=True)
    (odd / "small").write_text("before")
    (odd / "large").write_bytes(bytes(2 << 20))
    Path("tool.sh").write_text(
        f"cd '{odd}'; test $(cat small) = before; echo after | tee small > disk/file; test -s large -a ! -w large"
    )
    around = 'mount -t tmpfs disk "$0/disk" && "$@" && ls "$0/disk" >&2'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", around, odd, *PLAY[:-1], "--json", "--"]
    done = subprocess.run([*command, "python", "agent.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "file" not in done.stderr.splitlines()
    assert (odd / "small").read_text() == "before"
    reported = [json.dumps(f"{odd}/{name}") in done.stdout for name in ("small", "disk/file", "large")]
    assert reported == [True, True, False]


def test_a_command_that_cannot_be_run_is_named():
    Path("broken").write_bytes(b"\0\0")
    Path("broken").chmod(0o755)
    assert f"'./broken' cannot be run: {os.strerror(errno.ENOEXEC)}" in refusal([*PLAY[3:], "./broken"])


WAITS = """
import signal, subprocess, sys, time, bare_agent
def run(name, args):
    got = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: got.append(number))
    subprocess.Popen(["sleep", "120"], start_new_session=True)
    print("waiting", sys.stdin.isatty() and open("/dev/tty").readline().strip(), flush=True)
    while not got:
        time.sleep(0.01)
    time.sleep(0.1)
    print("got", got, flush=True)
    sys.exit(9)
bare_agent.loop(run)
"""


def assert_all_end(processes):
    def is_running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while (left := list(filter(is_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not left


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGKILL", "SIGKILL to the launcher"])
def test_no_process_or_mount_is_left(ending):
    mounts, number = Path("/proc/self/mountinfo").read_text(), signal.Signals[ending.split()[0]]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([*PLAY, "python", "-c", WAITS], **options) as playing:
        assert any(line.startswith("waiting") for line in playing.stdout)
        inside = psutil.Process(playing.pid).children(recursive=True)
        assert "sleep" in [each.name() for each in inside]
        (inside[0] if "launcher" in ending else playing).send_signal(number)
        assert playing.stdout.read() == ("" if number == signal.SIGKILL else f"got [{number:d}]\n")
    assert_all_end(inside)
    assert Path("/proc/self/mountinfo").read_text() == mounts


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_on_a_terminal_the_agent_reads_the_keyboard_and_gets_each_signal_once(number):
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", *PLAY, "python", "-c", WAITS]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, text=True) as playing:
        os.write(ours, b"typed\n")
        assert "waiting typed\n" in playing.stdout
        inside = psutil.Process(playing.pid).children(recursive=True)
        if number == signal.SIGINT:
            os.write(ours, b"\x03")
        else:
            playing.send_signal(number)
        assert playing.stdout.read() == f"got [{number:d}]\n"
    assert_all_end(inside)
    os.close(ours)
    os.close(theirs)


def test_with_a_recorded_workspace_it_starts_as_the_recording_did(model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    commit = "git add -A; git -c user.name=Test -c user.email=test@example.test commit -qm"
    looks = "pwd; git log --format=%s; git status --short; cat notes logs/kept; ls . made"
    tool = f"{looks}; echo more >> notes; rm gone; mkdir made; touch made/file; {commit} second"
    Path("editing.py").write_text(
        f"import subprocess, bare_agent\nbare_agent.loop(lambda name, args: subprocess.getoutput({tool!r}))"
    )
    first = "git init -q; mkdir logs; echo logs > .gitignore; echo 1 | tee notes gone logs/kept"
    subprocess.run(f"{first}; {commit} first", shell=True, check=True, capture_output=True)
    replay("record --workspace . -o ../edits.jsonl -- python editing.py")
    after = subprocess.getoutput(looks)
    assert "second\nfirst\n1\nmore\n" in after

    assert "exactly as recorded" in replay("play ../edits.jsonl --tools sandbox -- python editing.py").stderr
    assert subprocess.getoutput(looks) == after


def test_plays_side_by_side_do_not_see_each_other():
    Path("runs").mkdir()
    for number in range(3):
        Path(f"runs/{number}.jsonl").write_bytes(Path("run.jsonl").read_bytes())
    alone = python("import socket, time; held = socket.create_server(('127.0.0.1', 8080)); time.sleep(0.3)")
    Path("tool.sh").write_text(f"mkdir ../only-once\n{alone}")
    replay("play runs --jobs 3 -- python agent.py")
    assert not Path("../only-once").exists()


def test_a_subagent_s_program_is_known_as_its_tool_s_by_the_ids_inside(model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    model.brain = lambda seen: [say("Done.")] if seen.steps or seen.prompts == ["Sub."] else [call("run")]
    Path("tool.sh").write_text(python("import bare_agent; bare_agent.ask([{'role': 'user', 'content': 'Sub.'}])"))
    replay("record -o nested.jsonl --hook run -- python agent.py")
    replay("play nested.jsonl --tools sandbox -o again.jsonl -- python agent.py")
    # The held tool starts no program, so this turn is played only if the cassette has it as the tool's.
    assert "3 of 3 turns, exactly as recorded" in replay("play again.jsonl -- python agent.py").stderr
