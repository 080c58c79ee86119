"""Public traces, and what real instrumentations log of the scripted model."""

import json
import subprocess

import pytest

from replay.importers import load_run

from environments import INSTRUMENTED, python_with
from harness import DATA, ROOT, needs_data
from scripted_model import call, say
from traces import check_import, outline

FOLDERS = ("logs/otel-any-agent", "logs/openinference-agent-prism", "traces/spans")
REAL = [path for folder in FOLDERS for path in sorted((DATA / folder).glob("*.json"))]
real_files = pytest.mark.parametrize("path", REAL or [None], ids=lambda path: path and path.name)


def counted(path):
    """Turns and calls, by the one mark that each file's own instrumentation leaves."""
    text = path.read_text()
    if path.parent.name == "otel-any-agent":
        return text.count('"call_llm"'), text.count('"execute_tool"')
    if path.parent.name == "openinference-agent-prism":
        batches = [
            scope for batch in json.loads(text) for each in batch["resourceSpans"] for scope in each["scopeSpans"]
        ]
        spans = [span for scope in batches for span in scope["spans"] if span["name"] == "ChatCompletion"]
        keys = [[pair["key"] for pair in span["attributes"]] for span in spans]
    elif path.name.startswith(("adk", "otel")):
        operations = [span["attributes"].get("gen_ai.operation.name") for span in json.loads(text)]
        return operations.count("chat") + operations.count("generate_content"), operations.count("execute_tool")
    else:
        attributes = [span["attributes"] for span in json.loads(text)]
        keys = [each for each in attributes if each["openinference.span.kind"] == "LLM"]
    return len(keys), sum(key.startswith("llm.output") and key.endswith(".name") for each in keys for key in each)


@needs_data
@real_files
def test_a_real_trace_has_the_turns_and_calls_that_are_counted_in_it(path):
    run = load_run(str(path))
    assert (len(run.turns), sum(not call.in_text for call in run.calls)) == counted(path)
    assert run.turns[0].prompt
    assert all(turn.seconds for turn in run.turns)
    check_import(path)


@needs_data
def test_a_real_subagent_is_told_apart_by_its_messages_alone():
    run = load_run(str(DATA / FOLDERS[1] / "smol_deep_research_agent.json"))
    assert [turn.conversation for turn in run.turns] == [1, 2, 3, 4, 4, 2]
    assert run.turns[3].calls[0].result.startswith("## Search Results")


@pytest.mark.outside
@pytest.mark.parametrize(
    "framework",
    [
        *("pydantic_ai", "openai_agents", "langchain_at_two_levels", "langchain_openllmetry"),
        *("anthropic_openinference", "anthropic_openllmetry", "strands"),
    ],
)
def test_what_a_real_instrumentation_logs_of_the_scripted_model_is_read(model, framework):
    script = {0: [say("Reading."), call("read", path="good"), call("read", path="bad")], 2: [call("read", path="bad")]}
    model.brain = lambda seen: script.get(len(seen.steps), [say("Done.")])
    subprocess.run([python_with(*INSTRUMENTED), ROOT / "tests" / "agents" / "traced.py", framework], check=True)
    good, bad = ("read", {"path": "good"}, "some text"), ("read", {"path": "bad"}, "ERROR: try again")
    for path in ("otlp.json", "printed.json"):
        run = load_run(path)
        assert outline(run) == [(1, "Go.", "Reading.", [good, bad]), (1, None, "", [bad]), (1, None, "Done.", [])]
        assert all(turn.usage and turn.seconds for turn in run.turns)
        # For OpenAI Agents it logs the system prompt as a response repeats it. The scripted model's does not.
        system = "" if framework == "openai_agents" else "Be brief."
        assert {(turn.setup.system, *turn.setup.tools) for turn in run.turns} == {(system, "read")}
