"""A cassette that is damaged or past a limit is refused with its place."""

import json
import resource
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay

from harness import ROOT, SPIRAL, lines_of, refusal, report
from harness import replay as run_replay
from talk import agent, script

FROZEN = ROOT / "tests" / "frozen" / "format-1.jsonl"


def test_a_torn_last_line_is_forgiven_aloud():
    lines = SPIRAL.read_bytes().splitlines(keepends=True)
    Path("run.jsonl").write_bytes(b"".join(lines[:-2]) + lines[-2][:50])
    done = report("show run.jsonl")
    assert f"line {len(lines) - 1}: the last line is torn" in done.stderr
    assert "5 turns" in done.stdout
    assert "did not end by itself" in done.stdout


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: lines[:4] + lines[5:], "line 5: line 5 is missing"),
        (lambda lines: lines[1:], "line 1: line 1 is missing"),
        (lambda lines: [*lines[:4], lines[4][:30] + b"\n", *lines[5:]], "line 5: it is not one whole JSON object"),
        (lambda lines: [*lines[:4], b"[]\n", *lines[5:]], "line 5: it is not a JSON object"),
        (lambda lines: [*lines[:4], b"\xff\n", *lines[5:]], "line 5: it is not UTF-8"),
        (lambda lines: [*lines[:4], b"[" * 100_000 + b"\n", *lines[5:]], "line 5: it is nested"),
        (lambda lines: lines[:5] + lines[4:], "line 6: a line is repeated"),
        (lambda lines: lines + lines, "repeated or out of order"),
        (lambda lines: [lines[0].replace(b'"format":1', b'"format":99'), b"?"], "pip install --upgrade"),
        (
            lambda lines: [json.dumps(json.loads(line), indent=2).encode() + b"\n" for line in lines],
            "line 1: it is not one whole",
        ),
        (lambda lines: [line.replace(b"\n", b"\r") for line in lines], "line 1: its lines end in CR"),
        (lambda lines: [b"# my run\n", *lines], "line 1: it is not one whole JSON object"),
        (lambda lines: [], "it is empty"),
    ],
)
def test_damage_is_refused_with_its_line(damage, message):
    Path("run.jsonl").write_bytes(b"".join(damage(SPIRAL.read_bytes().splitlines(keepends=True))))
    assert message in refusal("show run.jsonl")


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.slow
@settings(max_examples=250)
@given(st.randoms(use_true_random=True), st.sampled_from([None, "x", -1, 0, 99, 1.5, True, [], [1], {}, {"a": 1}, ...]))
def test_a_damaged_cassette_never_gives_a_traceback(rng, junk):
    lines = lines_of(rng.choice([FROZEN, SPIRAL, FROZEN.with_name("format-1-imported.jsonl")]))
    holder, key = rng.choice(list(places(rng.choice(lines))))
    holder.pop(key) if junk is ... else holder.__setitem__(key, junk)
    Path("run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    commands = ["show run.jsonl", "show run.jsonl --turn 2 --html page --force", f"diff run.jsonl {FROZEN}"]
    commands += [
        "play run.jsonl --guard spiral --guard curate --guard max-total-tokens=9000",
        "play run.jsonl -o out --force",
    ]
    commands += [f"export run.jsonl --to {to} -o out --force" for to in ("vcr", "messages")]
    for command in commands:
        assert report(command, None).exit_code in (0, 1, 2)


@pytest.mark.parametrize(
    ("start", "size", "message"),
    [
        (SPIRAL.read_bytes().splitlines(keepends=True)[0], 4 << 30, "line 2: it is over the limit of 128 MB"),
        (b"[", 4 << 30, "over the limit of 512 MB"),
        (b"interactions: " + b"[" * 50_000, None, "nest"),
        (
            b"interactions:\n- &a0 [x]\n" + b"".join(b"- &a%d [*a%d, *a%d]\n" % (n + 1, n, n) for n in range(60)),
            None,
            "aliases",
        ),
        (b"interactions: !!python/object/apply:os.getcwd []", None, "safe to read"),
    ],
    ids=["line", "file", "nesting", "aliases", "code"],
)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory(start, size, message):
    with Path("huge").open("wb") as file:
        file.write(start)
        file.truncate(size)
    assert (
        message
        in run_replay(
            "show huge", 2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (400 << 20,) * 2)
        ).stderr
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda call: call.update(kind="thought"), "'thought' is no kind of line"),
        (lambda call: call.update(provider="acme"), "'acme' is no provider"),
        (lambda call: call.update(request="9/request"), "refers to a request at '9/request', and there is none"),
        (lambda call: call["request"].update(api="acme"), "is no request that this version knows"),
        (
            lambda call: call["response"].update(status=99),
            "the field 'response.status' is wrong: expected 'int' >= 200",
        ),
        (lambda call: call["response"].update(fault="eaten"), "'response.fault' is wrong: invalid enum value 'eaten'"),
        (lambda call: call.update(turn=True), "the field 'turn' is wrong: expected 'int | null', got 'bool'"),
        (lambda call: call.update(seconds=float("nan")), "the field 'seconds' is wrong"),
        (lambda call: call.update(response=None), "the field 'response' is missing"),
        (lambda call: call["request"].pop("messages"), "the field 'messages' is missing from 'request'"),
        (lambda call: call["request"]["messages"].append(3), "the field 'request.messages[1]' is wrong"),
        (lambda call: call["response"].update(headers={"content-type": "a\r\nb: c"}), "holds a control character"),
    ],
)
def test_a_model_call_with_an_impossible_field_is_refused(model, damage, message):
    model.brain = script()
    with replay.record("run.jsonl"):
        agent()
    lines = lines_of("run.jsonl")
    call = next(line for line in lines if line["kind"] == "call")
    damage(call)
    Path("run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    said = refusal("show run.jsonl")
    assert f"run.jsonl, line {call['line']}: " in said
    assert message in said


def test_a_line_after_the_ending_is_refused():
    lines = lines_of(SPIRAL)
    lines.append(lines[-1] | {"line": len(lines) + 1})
    Path("run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert f"line {len(lines)}: it comes after the run's ending" in refusal("show run.jsonl")
