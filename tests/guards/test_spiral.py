"""`spiral` on each kind of stuck run, and on the honest work that looks like it."""

import csv
import json
import pickle
import uuid
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.guards import calls, fingerprints
from replay.guards.finding import scan_for_spirals
from replay.guards.spiral import Spiral
from replay.model.failures import error_line
from replay.model.turns import ToolCall, Turn

from harness import ROOT, SHARED, as_json, message_list, needs_data


def step(name, result="same", **args):
    return [(name, args, result)]


def sh(command, result=""):
    return step("bash", result, command=command)


def in_gemini_cli(command, output, status, pid):
    lines = [f"Output: {output or '(empty)'}", *[f"Exit Code: {status}"] * bool(status), f"Process Group PGID: {pid}"]
    return sh(command, "\n".join(["<untrusted_context>", *lines, "</untrusted_context>"]))


def in_qwen_code(command, output, status, pid):
    before = f"Command: {command}\nDirectory: (root)\nOutput: {output or '(empty)'}\nError: (none)"
    return sh(command, f"{before}\nExit Code: {status}\nSignal: (none)\nProcess Group PGID: {pid}")


def laps(count, lap):
    return [turn for number in range(count) for turn in lap(number)]


def page(first, last):
    return step("read", "\n".join(f"{n}: line {n}" for n in range(first, last)), path="a.py", offset=first)


def first_act(turns, guard="spiral"):
    return next((action.turn for action in replay.actions(message_list(turns), guard) if action.acts), None)


def with_messages(turns, messages):
    """A run in which the user says these things, one after each turn."""
    history = json.loads(Path(message_list(turns)).read_text())
    for message, text in zip(history[2::2], messages, strict=False):
        results = message["content"] if isinstance(message["content"], list) else []
        message["content"] = [*results, {"type": "text", "text": text}] if text else message["content"]
    Path("messages.json").write_text(json.dumps(history))
    return next((action.turn for action in replay.actions("messages.json", "spiral") if action.acts), None)


A, B = step("read", path="a"), step("read", path="b")
TEST = sh("pytest", "Error: 1 failed")
LONG_FAILURE = "Exit code 1\n" + "a line of the traceback\n" * 8 + "KeyError: 'total'"
WORDS = ["cart", "tax", "money", "rates", "coupons", "shipping", "orders", "users", "stock", "bills"]
IDS = [str(uuid.uuid5(uuid.NAMESPACE_DNS, word)) for word in WORDS]
TOPICS = ["policy", "rules", "terms", "period", "limits", "details", "process", "window", "steps", "guide"]
QUESTIONS = [f"refund {topic}" for topic in TOPICS]
SPIRALS = {
    "a repeated block": ([A, B] * 6, 10),
    "a cycle of three": ([A, step("edit", "Error: no match", old="x"), step("test", "1 failed")] * 4, 8),
    "a cycle of nine": ([step("read", path=number) for number in range(9)] * 3, 19),
    "new request ids": ([step("ping", f'{{"request_id": "m{n}7", "ok": true}}') for n in range(10)], 9),
    "new times": ([step("ping", f"seen at 2026-01-01T10:00:{n:02}Z") for n in range(10)], 9),
    "new durations": ([sh("make", f'{{"output": "ok", "durationMs": {n}, "pid": {n}}}') for n in range(10)], 9),
    "whole seconds": ([sh("make", f"Nothing to build. Finished in {n}s") for n in range(10)], 9),
    "a new reason": ([step("hand_over", to="billing", handoffReason=word) for word in WORDS], 9),
    "a note that counts": ([step("read", f"text\n[read {n} times]") for n in range(10)], 9),
    "a footer that counts": ([step("read", f"text\n-- step {n} of 50 --") for n in range(10)], 9),
    "a reminder": ([sh("ls", f"a\n<system-reminder>\n{n} left\n</system-reminder>") for n in range(10)], 9),
    "long and noisy": ([sh("cat log", "a line\n" * 500 + f"took {n}.5s") for n in range(10)], 10),
    "places in a parse error": ([step("put", f"Error: bad JSON at line 1 column {n}", v=n) for n in range(9)], 8),
    "an exception as text": ([step("put", f"SyntaxError: bad token at position {n}", v=n) for n in range(9)], 8),
    "one with its package": ([step("put", f"java.io.IOException: closed at byte {n}", v=n) for n in range(9)], 8),
    "one as its repr": ([step("put", "KeyError('total')", v=n) for n in range(9)], 8),
    "an error that quotes": ([step("edit", f"Error: no match for {w!r}", old=w) for w in WORDS], 8),
    "one error, whatever the arguments": ([step("login", "Error: denied", flag=n) for n in range(9)], 8),
    "a search that is broken": (
        [sh(f"grep -r {w} src", "Exit code 1\ngrep: src: Permission denied") for w in WORDS],
        8,
    ),
    "a missing file": ([sh("cat a", f"Exit code 1\ncat: a: No such file\njob {n}") for n in range(5)], 3),
    "a failed check with no status": ([sh("test", "FAILED test_total")] * 5, 3),
    "a complaint with no status": ([sh("echo a >> b; cat c", "cat: c: No such file or directory\n")] * 4, 3),
    "two failures by turns": (laps(4, lambda n: [sh(w, f"Exit code 2\n{w} on pty{n}") for w in ("up", "down")]), 7),
    "a new explanation": ([step("bash", command="ls", description=word) for word in WORDS], 9),
    "a new comment": ([sh(f"# look for {word}\nls") for word in WORDS], 9),
    "reordering": ([step("search", words=WORDS[n:] + WORDS[:n]) for n in range(10)], 9),
    "a reworded question": ([step("search", "Within 30 days.", query=each) for each in QUESTIONS], 9),
    "one in Russian": ([step("search", "30 дней.", query=f"возврат {'да' * n}") for n in range(1, 11)], 9),
    "one in Chinese": ([step("search", "三十天。", query=f"退款政策{each}") for each in "吗呢啊呀吧么嘛哦啦咧"], 9),
    "guessing ids": ([step("get", f"Error: plan with id P{n} not found", id=f"P{n}") for n in range(10)], 9),
    "reads between failures": (laps(8, lambda n: [TEST, sh(f"cat {WORDS[n]}.py | head", WORDS[n])]), 9),
    "edits that change nothing": (laps(8, lambda n: [TEST, step("edit", "ok", old=n, new=n)]), 9),
    "edits that say so": (laps(8, lambda n: [TEST, step("edit", "No changes were made.", new=n)]), 9),
    "edits that undo each other": (laps(8, lambda n: [step("edit", "ok", old=n % 2, new=1 - n % 2), TEST]), 8),
    "paging from a shifted offset": (
        laps(5, lambda n: [page(n + at, min(n + at + 40, 120)) for at in (0, 40, 80)]),
        13,
    ),
    "one long failure, whatever the fix": (laps(9, lambda n: [sh(f"fix {n} && test", LONG_FAILURE), sh(f"x {n}")]), 14),
    "one long failure after many edits": (laps(9, lambda n: [sh("test", LONG_FAILURE), sh(f"edit {n}")]), 14),
    "the same batch": ([[("read", {"path": word}, "Error: relative") for word in WORDS]] * 4, 3),
    "one search in one reply": ([A * 30], 1),
    "an error while running": ([step("read", "An error occurred while running the tool.")] * 6, 3),
    "a failure in building": ([sh("make", "Exit code 2\nbuilding a.o: no rule")] * 6, 3),
    "polling a job that is done": ([sh("job status", "finished")] * 10, 9),
    "waiting for ever": ([sh("sleep 5; job status", "no news")] * 80, 63),
}
HONEST = {
    "edit and test": laps(12, lambda n: [step("edit", "ok", new=n), step("test", f"Error: {12 - n} failed")]),
    "a build after each edit": laps(12, lambda n: [step("build", "Error: no"), step("edit", "", new=n)]),
    "tests that still pass": laps(30, lambda n: [sh(f"sed -i {n}d a"), sh("test", "ok\n" * 90 + "9 passed; 0 failed")]),
    "five commands": [sh(f"mkdir {word}") for word in WORDS],
    "twenty records": [step("look_up", "active", id=number) for number in range(20)],
    "a read and an edit by turns": laps(9, lambda n: [step("read", f"v{n}"), step("edit", "ok", new=n)]),
    "a check each time that the user asks": [A, "Not yet."] * 8,
    "ids that are the content": [step("next_job", f'{{"id": "{each}", "ok": true}}') for each in IDS],
    "a count that falls": [sh("drain", f"pid=4{n}\nremaining: {9 - n}") for n in range(9)],
    "progress by steps": [step("advance", f"Step {n} of 9") for n in range(9)],
    "a job that is running": [step("status", '{"state": "RUNNING"}')] * 40,
    "a sleep before each look": [sh("sleep 30 && tail log", "line")] * 40,
    "a sleep between looks": [step("wait", seconds=9), sh("tail log", "line"), sh("ps", "python")] * 20,
    "a server that is not up yet": [sh("sleep 2; curl localhost", "Exit code 7\nrefused")] * 12,
    "searches that find nothing": [sh(f"grep -r {word} .", "Exit code 1") for word in WORDS],
    "files that are not there": [step("read", f"Error: no such file: {word}", path=word) for word in WORDS],
    "logs that hold one exception": [sh(f"tail -1 {word}.log", "KeyError: 'total'") for word in WORDS],
    "records that are not there": [step("get_user", f"LookupError: no such user: {w}", user=w) for w in WORDS],
    "questions with no answer": [step("search", "No results.", query=f"{word} policy") for word in WORDS],
    "messages to several people": [step("send", "sent", text=f"Please check the {word}") for word in WORDS],
    "a batch that fails alike": [[("read", {"path": w}, "Error: relative") for w in WORDS], step("read", path="/a")],
    "a file whole and then in parts": [page(0, 200), *(page(at, at + 20) for at in range(20, 200, 20))],
    "everything read once more": [step("read", word, path=word) for word in WORDS] * 2,
    "seven clicks in one reply": [step("click", "ok", x=1) * 7],
    "eight scrolls, and then back": [step("scroll", "ok", to="down")] * 8 + [step("scroll", "ok", to="up")] * 8,
    "a poll in German": [step("auftrag", "Läuft noch.", id=7)] * 7 + [step("auftrag", "Fertig.", id=7)],
    "no output, in a harness's words": [
        sh(f"rg {word}", "Error: terminó con el código 1, sin salida") for word in WORDS
    ],
    "a fixer that brings a count down": laps(7, lambda n: [sh("fix", "ok"), sh("lint", f"Exit code 1\n{9 - n} left")]),
    "a long text in parts": [f"Part {number}." for number in range(9)],
}


@pytest.mark.parametrize("case", SPIRALS)
def test_a_spiral_is_caught_at_its_turn_and_shown(case):
    turns, turn = SPIRALS[case]
    assert first_act(turns) == turn
    (spiral,) = as_json("show messages.json")["spirals"]
    assert spiral["first_turn"] <= turn <= spiral["last_turn"]


@pytest.mark.parametrize("case", HONEST)
def test_honest_work_is_left_alone(case):
    assert first_act(HONEST[case]) is None
    assert as_json("show messages.json")["spirals"] == []


@pytest.mark.parametrize(
    ("turns", "messages", "turn"),
    [
        (["I will do it now."] * 9, ["No tool was called."] * 9, 6),
        (["I will do it now."] * 9, [f"No tool was called (attempt {n})." for n in range(9)], 6),
        (["Noted."] * 9, WORDS, None),
        ([step("screenshot", "See the next message.")] * 9, [f"The gauge reads {n}." for n in range(9)], None),
        ([TEST] * 9, [f"<context>{n}% used</context>" for n in range(9)], 3),
        ([A, B, TEST, "Summary."] * 5, laps(5, lambda n: ["", "", "", f"Summary so far: {WORDS[n]}"]), 11),
    ],
)
def test_only_news_from_the_user_is_progress(turns, messages, turn):
    assert with_messages(turns, messages) == turn
    assert len(as_json("show messages.json")["spirals"]) == (turn is not None)


@pytest.mark.parametrize(
    ("reads", "reply", "message", "turn"),
    [
        (3, "{note}", "Notizen: {note} Weiter.", 18),
        (3, "<plan>A longer thought, which is dropped.</plan><memo>{note}</memo>", "Earlier:\n{note}", 18),
        (3, "{note}", "> {note}\nI have changed the {word}. Look again.", None),
        (1, "{note}", "Any news?\n> {note}", None),
    ],
    ids=["handed back", "a part in tags", "quoted with news", "quoted to ask again"],
)
def test_the_models_own_words_in_a_message_are_no_news(reads, reply, message, turn):
    turns, messages = [], []
    for word in WORDS:
        note = f"I have seen the {word}."
        turns += [*(step("read", path=number) for number in range(reads)), reply.format(note=note)]
        messages += [*[""] * reads, message.format(note=note, word=word)]
    assert with_messages(turns, messages) == turn


def test_patience_can_be_raised():
    assert [first_act([A, B] * 8, guard) for guard in ("spiral=5", "spiral,patience=5")] == [14, 14]


def test_a_failing_call_between_reads_ends_in_a_stop():
    turns = laps(10, lambda n: [TEST, step("read", WORDS[n], path=n)])
    actions = replay.actions(message_list(turns), "spiral")
    assert [(each.turn, each.action) for each in actions if each.acts][-2:] == [(13, "refuse"), (15, "stop")]


def test_what_spiral_remembers_does_not_grow_with_the_run():
    guard, sizes = Spiral(), []
    for number in range(9000):
        call = replay.ToolCall("read", {"n": number}, turn=number, result="".join(f"{number}.{n}\n" for n in range(9)))
        guard.before_call(call)
        guard.after_call(call)
        guard.after_turn(replay.Turn(number, calls=(call,)))
        if number % 100 == 0:
            sizes.append(len(pickle.dumps(guard)))
    assert max(sizes[45:]) < 1.1 * max(sizes[:45]) < 300_000


@given(st.lists(st.text("abc", min_size=1), min_size=1), st.randoms(), st.text())
def test_order_and_reasons_do_not_make_another_call(words, random, reason):
    shuffled = random.sample(words, len(words))
    one = replay.ToolCall("search", {"query": " ".join(words), "tags": words})
    other = replay.ToolCall("search", {"reason": reason, "tags": shuffled, "query": " ".join(shuffled)})
    assert calls.identity(one) == calls.identity(other)


@given(st.datetimes(), st.integers(0, 10**6), st.integers(0, 999))
def test_noise_goes_and_content_stays(time, pid, count):
    assert fingerprints.gist(f"{time.isoformat()} pid={pid} left {count} items").split() == [
        "left",
        str(count),
        "items",
    ]


@needs_data
def test_the_cases_from_bug_reports_are_judged_as_the_manual_says():
    with (SHARED / "cases" / "expected.tsv").open() as file:
        cases = list(csv.DictReader(file, delimiter="\t"))
    wrong = []
    for case in cases:
        turn = next(
            (each.turn for each in replay.actions(SHARED / "cases" / case["file"], "spiral") if each.acts), None
        )
        is_right = turn is None if case["expect"] == "quiet" else turn is not None and turn <= int(case["by_turn"])
        wrong += [] if is_right else [case["file"]]
    assert wrong == []
    assert f"all {len(cases)}" in (ROOT / "docs" / "backtest.md").read_text()


CALLS = st.builds(
    ToolCall,
    st.sampled_from(["read", "write"]),
    st.just({}),
    result=st.sampled_from([None, "one", "two", "Error: no"]),
    refused=st.sampled_from([False] * 5 + [True]),
    delivered=st.sampled_from([True] * 5 + [False]),
)


@given(st.lists(st.tuples(st.lists(CALLS, max_size=2), st.sampled_from([None, "Go.", "Go on."])), max_size=12))
def test_a_run_that_scans_as_quiet_is_one_on_which_the_guard_does_not_act(replies):
    turns = [
        Turn(number, prompt=prompt, calls=tuple(replace(c, turn=number, position=at) for at, c in enumerate(made)))
        for number, (made, prompt) in enumerate(replies, 1)
    ]
    run = replace(replay.load(message_list([step("read")])), turns=tuple(turns))
    acts = any(action.acts for action in replay.actions(run, "spiral"))
    assert not (acts and scan_for_spirals(run).is_quiet)


def test_a_run_that_makes_progress_scans_as_quiet():
    assert scan_for_spirals(replay.load(message_list([page(0, 10), page(10, 20)]))) == ([], True)


@pytest.mark.parametrize("shell", [in_gemini_cli, in_qwen_code])
def test_what_a_coding_agent_says_of_every_command_is_neither_news_nor_a_failure(shell):
    assert first_act([shell("make", "no rule", 2, 800 + n) for n in range(6)]) == 3
    assert first_act([shell("ls", "a.py", 0, 800 + n) for n in range(10)]) == 9
    assert first_act([shell(f"grep -r {word} .", "", 1, 800) for word in WORDS]) is None
    passes = shell("test", "ok\n" * 90 + "9 passed", 0, 800)
    assert first_act(laps(30, lambda n: [sh(f"sed -i {n}d a"), passes])) is None
    [(_, _, result)] = shell("make\nmake check", "no rule", 2, 800)
    assert error_line(result) == "no rule"
