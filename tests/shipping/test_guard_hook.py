"""`replay guard-hook`, driven by Claude Code's protocol."""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from replay import actions, load
from replay.cli import main
from replay.integrations.claude_code_events import text_of

from harness import SHARED, as_json, message_list, refusal, report

PAGE = "\n".join(f"line {number} of the page" for number in range(30))
MISSING = "Exit code 1\ncat: nope: No such file or directory"
CAT = {"tool_name": "Bash", "tool_input": {"command": "cat nope"}}
OWN_GUARDS = """
import sys, replay
class Crashes(replay.Guard):
    def before_call(self, call): return 1 / 0
class Exits(replay.Guard):
    def before_call(self, call): sys.exit(2)
class Reads(replay.Guard):
    def after_turn(self, turn): self.text = turn.text
class Counts(replay.Guard):
    calls_suffice, calls = True, 0
    def after_turn(self, turn): print("a turn")
    def before_call(self, call):
        self.calls += 1
        return replay.Advise(f"call {self.calls}")
"""


@pytest.fixture(autouse=True)
def own_guards(sandbox):
    Path("own.py").write_text(OWN_GUARDS)


def run_hook(event, options="--guard spiral"):
    data = json.dumps(event) if isinstance(event, dict) else event
    return CliRunner().invoke(main, ["guard-hook", *shlex.split(options)], data, catch_exceptions=False)


def event(name, **fields):
    return {"session_id": "s", "hook_event_name": name, **fields}


def send(name, guard="spiral", **fields):
    """What the answer comes to: an action's kind with its text, or None."""
    done = run_hook(event(name, **fields), f"--guard {guard}")
    assert done.exit_code == 0, done.output
    answer = json.loads(done.stdout)
    specific = answer.get("hookSpecificOutput", {"hookEventName": name})
    assert specific["hookEventName"] == name
    assert specific.get("permissionDecision") in (None, "deny")
    if answer.get("continue") is False:
        assert name != "PreToolUse" or specific["permissionDecision"] == "deny"
        return "stop", answer["stopReason"]
    if "permissionDecision" in specific:
        return "refuse", specific["permissionDecisionReason"]
    return ("advise", specific["additionalContext"]) if answer else None


def fail_once(**fields):
    answer = send("PreToolUse", **CAT, **fields) or send("PostToolUseFailure", error=MISSING, **CAT, **fields)
    return answer and answer[0]


def through_hook(run, guard, batches):
    """The hook's answers to a run, up to its stop, as (turn, kind, text)."""
    for turn in run.turns:
        if turn.prompt is not None:
            assert send("UserPromptSubmit", guard, prompt=turn.prompt) is None
        uses = [{"tool_name": call.name, "tool_input": call.args, "tool_use_id": call.id} for call in turn.calls]
        answers = [send("PreToolUse", guard, **use) for use in uses]
        for call, use, before in list(zip(turn.calls, uses, answers, strict=True)):
            if before is None and call.flagged:
                answers.append(send("PostToolUseFailure", guard, error=call.result, **use))
            elif before is None and call.result is not None:
                answers.append(send("PostToolUse", guard, tool_response=[{"type": "text", "text": call.result}], **use))
        for kind, text in filter(None, answers):
            yield turn.number, kind, text
            if kind == "stop":
                return
        if batches and uses:
            assert send("PostToolBatch", guard, tool_calls=uses) is None


def assert_alike(played, hooked):
    """A call that is refused and ends the run has one answer, the stop."""
    stop = next((at for at, (_, kind, _) in enumerate(played) if kind == "stop"), None)
    if stop is not None:
        is_one_call = stop and played[stop - 1][:2] == (played[stop][0], "refuse")
        played = [*played[: stop - bool(is_one_call)], played[stop]]
    assert [each[:2] for each in hooked] == [each[:2] for each in played]
    assert all(ours[2] in theirs[2] for ours, theirs in zip(played, hooked, strict=True))


def played(path, guard):
    return [
        (each["turn"], each["action"], each["message"]) for each in as_json(f"play {path} --guard {guard}")["actions"]
    ]


SPIRALS = {
    "one failing call": [("Bash", {"command": "make"}, "Exit code 2\nmake: no rule")] * 9,
    "one page": [("Read", {"file_path": "a.py"}, PAGE)] * 9,
    "two calls in turn": [("Read", {"file_path": name}, f"{name}\n{PAGE}") for name in "ab" * 7],
    "new flags": [("Bash", {"command": f"go -{flag}"}, "Error: the licence has run out") for flag in "abcdefghij"],
    "new times": [("Bash", {"command": "make"}, f"Error: refused at 10:00:1{second}") for second in range(9)],
}


@pytest.mark.parametrize("batches", [False, True])
@pytest.mark.parametrize(
    ("spiral", "guard"),
    [
        *((name, "spiral") for name in SPIRALS),
        ("one page", "stall=4"),
        ("one page", "repeat"),
        ("new times", "no-retry"),
    ],
)
def test_a_spiral_gets_the_actions_that_play_gives(spiral, guard, batches):
    path = message_list([[step] for step in SPIRALS[spiral]])
    expected = played(path, guard)
    assert {"refuse", "stop"} & {kind for _, kind, _ in expected}
    assert_alike(expected, list(through_hook(load(path), guard, batches)))


@pytest.mark.slow
@pytest.mark.skipif(not (SHARED / "cases").is_dir(), reason="../shared/cases is not here")
def test_the_shared_cases_with_one_call_a_turn_get_the_actions_that_play_gives():
    runs = [load(path) for path in sorted((SHARED / "cases").glob("*.json"))]
    runs = [run for run in runs if run.calls and all(len(turn.calls) <= 1 for turn in run.turns)]
    assert len(runs) > 20
    for run in runs:
        expected = [(each.turn, each.action, each.message) for each in actions(run, "spiral")]
        assert_alike(expected, list(through_hook(run, "spiral", batches=False)))
        send("SessionEnd")


def test_batches_make_one_turn_of_a_replys_calls():
    bad = [("Bash", {"command": f"rm {name}"}, "Error: the disk is read-only") for name in "abcdef"]
    path = message_list([[("Read", {"file_path": "a.py"}, PAGE)], bad, [("Bash", {"command": "mount"}, "done")]])
    hooked = list(through_hook(load(path), "spiral", batches=True))
    assert {kind for _, kind, _ in hooked} == {"advise"}
    assert_alike(played(path, "spiral"), hooked)


def test_an_edit_that_only_a_batch_tells_of_is_advised_and_stopped():
    edit = {"tool_name": "Edit", "tool_input": {"old_string": "a"}, "tool_response": "String to replace not found."}
    answers = [send("PostToolBatch", tool_calls=[edit | {"tool_use_id": str(number)}]) for number in range(6)]
    assert [answer and answer[0] for answer in answers] == [None, "advise", "advise", "advise", "stop", "stop"]


def test_each_session_and_agent_has_its_own_state():
    agents = [
        {},
        {"agent_id": "../../a"},
        {"session_id": "/\0\ud800" * 200},
        {"session_id": "t", "agent_id": "../../a"},
    ]
    for expected in (None, "advise", "refuse"):
        assert [fail_once(**agent) for agent in agents] == [expected] * len(agents)
    assert len(state_files()) == len(agents)


def state_files():
    return sorted(Path(os.environ["XDG_STATE_HOME"]).glob("replay/guard-hook/*/*"))


@pytest.mark.parametrize("tries", [3, 5])
def test_the_user_wipes_the_slate_even_after_a_stop(tries):
    assert [fail_once() for _ in range(tries)] == [None, "advise", "refuse", "refuse", "stop"][:tries]
    send("UserPromptSubmit", prompt="I have made the file.")
    assert fail_once() in (None, "advise")


def test_a_user_who_repeats_a_message_is_not_stopped():
    for _ in range(8):
        assert send("UserPromptSubmit", prompt="Go on.") is None
    assert fail_once() is None


def test_state_is_private():
    fail_once()
    (path,) = state_files()
    assert path.parent.stat().st_mode & 0o077 == 0


def test_state_goes_when_a_session_ends_or_is_old():
    fail_once(session_id="old")
    (old,) = state_files()
    fail_once(session_id="ended")
    os.utime(old.parent, (0, 0))
    fail_once()
    send("SessionEnd", session_id="ended")
    assert len(state_files()) == 1
    assert fail_once() == "advise"


def test_parallel_calls_through_the_printed_command_all_count(tmp_path):
    Path("it's $here").mkdir()
    Path("own.py").rename("it's $here/own.py")
    block = json.loads(report(["guard-hook", "--settings", "--guard", "it's $here/own.py:Counts,exempt=X"]).stdout)
    assert {"PreToolUse", "PostToolUse", "PostToolUseFailure", "UserPromptSubmit"} < set(block["hooks"])
    command = block["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    assert shlex.split(command)[0] == sys.executable

    def ask(number):
        data = json.dumps(event("PreToolUse", tool_use_id=str(number), **CAT)).encode()
        answer = subprocess.check_output(command, shell=True, input=data, cwd=tmp_path.parent)
        return json.loads(answer)["hookSpecificOutput"]["additionalContext"]

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(ask, range(8))) == {f"[Note: call {number}]" for number in range(1, 9)}


@pytest.mark.parametrize(
    ("guard", "need"),
    [
        ("max-cost=2", "token counts"),
        ("max-total-tokens=9", "token counts"),
        ("curate", "curation"),
        ("max-turns", "replies"),
        ("max-calls", "replies"),
        ("own.py:Reads", "calls_suffice"),
    ],
)
def test_settings_refuses_a_guard_that_needs_what_a_hook_lacks(guard, need):
    assert need in refusal(f"guard-hook --settings --guard spiral --guard {guard}")


def failure(data, options="--guard spiral"):
    done = run_hook(data, options)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "guard-hook failed" in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "Expecting value"),
        (b"\xff{", "decode"),
        ("[]", "JSON object"),
        pytest.param("[" * 100_000, "nested", id="deep"),
        (event("PreToolUse"), "'tool_name' is missing"),
        (event("PreToolUse", session_id=None, **CAT), "'session_id' must be text"),
        (event("PostToolBatch", tool_calls=[1]), "wrong type"),
    ],
)
def test_bad_input_is_reported_and_loses_no_state(data, cause):
    fail_once()
    assert cause in failure(data)
    assert fail_once() == "advise"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "--guard"),
        ("--gaurd spiral", "--gaurd"),
        ("--guard spirl", "unknown guard"),
        ("--guard max-cost=1", "token counts"),
        ("--guard own.py:Crashes", "ZeroDivisionError"),
        ("--guard own.py:Exits", "SystemExit"),
    ],
)
def test_a_bad_option_or_guard_blocks_nothing(options, cause):
    assert cause in failure(event("PreToolUse", **CAT), options)


@pytest.mark.parametrize("kept", [0, 40])
def test_damaged_state_is_reported_once(kept):
    fail_once()
    (path,) = state_files()
    path.write_bytes(path.read_bytes()[:kept] + b"x" * kept)
    assert "damaged" in failure(event("PreToolUse", **CAT))
    assert [fail_once(), fail_once()] == [None, "advise"]


def test_a_folder_that_cannot_be_written_is_reported(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("own.py").absolute()))
    assert "state cannot be kept" in failure(event("PreToolUse", **CAT))


def test_other_events_are_left_alone():
    assert send("Notification", message="Hello.") is None
    assert state_files() == []


@pytest.mark.parametrize(
    ("tool", "response", "text"),
    [
        ("Bash", {"stdout": "a\nb", "stderr": "c", "interrupted": False}, "a\nb\nc"),
        ("Bash", {"stdout": "", "stderr": ""}, "(Bash completed with no output)"),
        ("Read", {"type": "text", "file": {"content": "a\nb", "startLine": 4}}, "4\ta\n5\tb"),
        ("Edit", {"filePath": "a.py", "originalFile": PAGE}, "The file a.py has been updated successfully."),
        ("Glob", {"filenames": ["a", "b"], "durationMs": 15}, "a\nb"),
        ("Grep", {"mode": "files_with_matches", "filenames": []}, "No files found"),
        ("Grep", {"mode": "content", "filenames": [], "content": "a:2:b"}, "a:2:b"),
        ("Agent", {"content": [{"type": "text", "text": "Found it."}], "totalTokens": 7}, "Found it."),
        ("Bash", {"stdout": "", "backgroundTaskId": "b1"}, "Command running in background with ID: b1"),
        ("Write", {"type": "create", "filePath": "a", "content": "x"}, "File created successfully at: a"),
        ("WebFetch", {"result": "The page.", "durationMs": 80}, "The page."),
        ("TodoWrite", {"oldTodos": [], "newTodos": []}, "Todos have been modified successfully."),
        ("WebSearch", {"results": [], "durationSeconds": 2}, '{"results":[]}'),
    ],
)
def test_guards_get_the_text_of_a_response(tool, response, text):
    assert text_of(tool, response) == text


@pytest.mark.parametrize(
    ("tool", "showing"),
    [
        ("Read", lambda data: {"type": "image", "file": {"base64": data}}),
        ("mcp__browser__look", lambda data: [{"type": "image", "data": data}]),
    ],
)
def test_an_image_is_a_short_text_that_differs_when_the_image_does(tool, showing):
    first, again, other = (text_of(tool, showing(letter * 4000)) for letter in "AAB")
    assert first == again != other
    assert len(first) < 100


KEYS = st.sampled_from(["stdout", "stderr", "type", "text", "file", "content", "filenames", "filePath", "result"])
VALUES = st.recursive(
    st.sampled_from([None, 1, "", "text", "image", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.sampled_from(["Bash", "Read", "Edit", "Grep", "WebFetch"]), VALUES, VALUES)
def test_no_shape_of_call_or_response_fails_the_hook(tool, args, response):
    done = run_hook(event("PostToolUse", tool_name=tool, tool_input=args, tool_response=response))
    assert done.exit_code == 0, done.output
    send("SessionEnd")


@pytest.mark.parametrize(
    "fields",
    [
        {"source": "system", "prompt": "The {} task has finished."},
        {"source": "poll_event", "prompt": "The {} queue has an item."},
        {"prompt": "<task-notification>The {} task has finished.</task-notification>"},
    ],
)
def test_a_notification_is_no_news_and_lifts_no_stop(fields):
    send("UserPromptSubmit", prompt="Go.", source="user")
    answers = []
    for word in ("red", "green", "blue", "black", "white", "grey"):
        answers.append(fail_once())
        send("PostToolBatch", tool_calls=[])
        assert send("UserPromptSubmit", **fields | {"prompt": fields["prompt"].format(word)}) is None
    assert answers == [None, "advise", "refuse", "refuse", "stop", "stop"]
    send("UserPromptSubmit", prompt="Try once more.", source="sdk")
    assert fail_once() is None


def test_a_timer_may_have_one_thing_checked_again_and_again():
    for _ in range(8):
        send("UserPromptSubmit", prompt="See if the file is there.", source="schedule_wakeup")
        assert fail_once() is None


@pytest.mark.parametrize("guard", ["spiral", "no-retry"])
def test_an_interrupted_call_has_not_failed(guard):
    for number in range(5):
        use = {"tool_use_id": f"t{number}", **CAT}
        assert send("PreToolUse", guard, **use) is None
        assert send("PostToolUseFailure", guard, error="Interrupted by user", is_interrupt=True, **use) is None
        assert send("PostToolBatch", guard, tool_calls=[use | {"tool_response": "Interrupted by user"}]) is None
