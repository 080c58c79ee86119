"""Real logs of Claude Code, Codex and ATIF agree with counts that use no code of ours."""

import json
from pathlib import Path

import pytest

import replay

from harness import DATA, as_json, needs_data


def spent(run):
    return sum(turn.usage.total for turn in run.turns if turn.usage)


def logs(pattern):
    return pytest.mark.parametrize(
        "path", sorted(DATA.glob(f"logs/{pattern}")) or [None], ids=lambda path: path and path.name[:30]
    )


@needs_data
@logs("claude-code-*/*.jsonl")
def test_claude_code_logs_count_each_message_once(path):
    lines = [json.loads(line) for line in path.read_text().split("\n") if line]
    replies = [
        line["message"] for line in lines if line["type"] == "assistant" and line["message"]["model"] != "<synthetic>"
    ]
    usages = {reply["id"]: reply["usage"] for reply in replies}.values()
    run = replay.load(path)
    assert spent(run) == sum(count for usage in usages for name, count in usage.items() if name.endswith("put_tokens"))
    assert len(run.turns) == len(usages)
    assert len(run.calls) == len(
        {block["id"] for reply in replies for block in reply["content"] if block["type"] == "tool_use"}
    )
    assert len(run.conversations) == (6 if "viewer" in str(path) else 1)


@needs_data
@logs("codex-*/*.jsonl")
def test_codex_logs_add_up_to_their_last_total(path):
    payloads = [json.loads(line)["payload"] for line in path.read_text().splitlines()]
    run = replay.load(path)
    total = [each for each in payloads if each.get("info")][-1]["info"]["total_token_usage"]
    assert spent(run) == total["total_tokens"]
    assert sum(turn.usage.cache_read for turn in run.turns if turn.usage) == total["cached_input_tokens"] > 0
    assert len(run.calls) == sum(each.get("type", "").endswith("_call") for each in payloads)
    assert all(call.result is not None for call in run.calls)


@needs_data
@logs("atif-*/*.json")
def test_atif_leaves_out_copied_context(path):
    steps = [
        each
        for each in json.loads(path.read_text())["steps"]
        if each["source"] == "agent" and not each.get("is_copied_context")
    ]
    run = replay.load(path)
    assert len(run.turns) == len(steps)
    assert spent(run) == sum(
        step.get("metrics", {}).get(name, 0) for step in steps for name in ("prompt_tokens", "completion_tokens")
    )


@needs_data
def test_every_log_reads_the_same_once_imported():
    written = as_json(["import", DATA / "logs", "-o", "."])["cassettes"]
    originals = {path.stem: path for path in DATA.glob("logs/*/*.json*")}
    assert {path.stem for path in DATA.glob("logs/[ac]*/*.json*")} <= {Path(name).stem for name in written}
    for name in written:
        stem, _, index = (Path(name).stem, "", 0) if Path(name).stem in originals else Path(name).stem.rpartition("-")
        assert as_json(["show", f"{originals[stem]}#{int(index)}"])["turns"] == as_json(["show", name])["turns"]
