"""Failures as frameworks report them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay

from harness import as_json, message_list, report

WRAPPERS = [
    lambda status, output: json.dumps({"returncode": status, "output": output}, indent=2),
    lambda status, output: json.dumps({"stdout": output, "exitCode": status}),
    lambda status, output: json.dumps({"output": output, "metadata": {"exit_code": status, "duration_seconds": 0.1}}),
    lambda status, output: f"<returncode>{status}</returncode>\n<output>\n{output}</output>",
    lambda status, output: f"Exit code: {status}\nWall time: 0.2 seconds\nOutput:\n{output}",
    lambda status, output: (
        f"Chunk ID: 3cd03c\nWall time: 0.0002 seconds\nProcess exited with code {status}\nOriginal token count: 11\n"
        f"Output:\n{output}"
    ),
    lambda status, output: f"exitcode: {status} (execution failed)\nCode output: {output}",
]


def read(result):
    return replay.load(message_list([[("bash", {}, result)]])).calls[0]


@given(
    st.sampled_from(WRAPPERS),
    st.sampled_from([0, 1, 127, -9]),
    st.sampled_from(["", "fine", "Exit code: 3", "a\nb\nc\nd\ne\nexit code 0", "Please fix your mistakes."]),
)
def test_the_exit_status_decides_whatever_the_output_says(wrap, status, output):
    call = read(wrap(status, output))
    assert (call.went_wrong, call.failed) == (status != 0, False)


@pytest.mark.parametrize(
    "result",
    [
        "no such file\n[Command finished with exit code 2]",
        "Command failed with exit code 1.",
        "Call id: call_2\nError:\nno such file\nNow let's retry: take care not to repeat previous errors! "
        "If you have retried several times, try a completely different approach.\n",
        "no such file\n\nFix the errors and try again.",
        "An error occurred while running the tool.",
        "Tool 'read' not found.",
        "Tool 'read' timed out after 2.5 seconds.",
        "Tool 'read' failed after 3 attempts with OSError: no such file. Please try again.",
        "Tool input validation error",
        "Tool call limit exceeded. Do not call 'read' again.",
        "Your previous response reached the output token limit (finish_reason=length) before you produced a tool call",
        "Model tried to call unavailable tool 'look'. Available tools: read.",
        "exec_command failed: no such directory",
        "unsupported call: look",
        "$ make\nno rule\nexit code: 2",
        "Observation: Error: no such file",
        "look is not a valid tool, try one of [read].",
        "Format error:\n\n<error>\nExpected exactly 1 action, found 0.\n</error>",
        '{"error": "no such file"}',
    ],
)
def test_a_frameworks_stock_error_message_is_a_failure(result):
    assert read(result).went_wrong


@pytest.mark.parametrize(
    "result",
    [
        '{"error": null, "rows": 3}',
        '{"jobs": [{"exit_code": 1}]}',
        "def run():\n    return_code = 1\n",
        "The manual says that exit code 2 means misuse.",
        "Exit code 2 means misuse.",
        pytest.param("It is said that exit code 2" + "." * 589, id="a line that is cut before its status"),
        "Chunk ID: 1a\nWall time: 10.0 seconds\nProcess running with session ID 7\nOutput:\nexit status 1\n",
        '{"slope": 2.1, "error": 0.03}',
        "Tool execution error handling is in chapter 3.",
        "Observation:\nerrors.py",
        "",
    ],
)
def test_text_that_only_speaks_of_errors_is_no_failure(result):
    assert not read(result).went_wrong


def test_spiral_and_the_views_see_reported_failures_and_no_retry_does_not():
    path = message_list([[("bash", {"command": f"make -j{n}"}, WRAPPERS[0](2, "no rule"))] for n in range(8)] * 2)
    assert "16 failed" in report(["show", path]).output
    assert not any(call["failed"] for turn in as_json(["show", path])["turns"] for call in turn["calls"])
    assert replay.actions(path, "no-retry") == []
    assert next(action.turn for action in replay.actions(path, "spiral") if action.acts) == 8


def test_commands_of_one_reply_that_fail_alike_are_one_mistake():
    batch = [("bash", {"command": f"xxd {n}"}, WRAPPERS[0](127, "xxd: not found")) for n in range(5)]
    path = message_list([batch, [("bash", {"command": "od 1"}, WRAPPERS[0](0, "00"))]])
    assert not any(action.acts for action in replay.actions(path, "spiral"))
    assert as_json(["show", path])["turns"][0]["calls"][0]["reported_failure"]


@pytest.mark.parametrize("wrap", WRAPPERS[:6])
def test_searches_that_find_nothing_are_no_spiral(wrap):
    path = message_list([[("bash", {"command": f"grep word{n} ."}, wrap(1, ""))] for n in range(8)])
    assert replay.actions(path, "spiral") == []
