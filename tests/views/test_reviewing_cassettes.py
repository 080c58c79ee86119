"""Reviewing changed cassettes: whether behaviour changed, `diff --git`, `--markdown`, and transcripts in `git diff`."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import replay as package
from replay.commands.diff.markdown import MOST_BYTES, as_markdown
from replay.commands.diff.review import Finding, Name, Quote, Review, Section
from replay.model.run import Action, Run
from replay.model.turns import Setup, ToolCall, Turn

from harness import HOSTILE, ROOT, SPIRAL, as_json, edit, refusal, report
from talk import agent, script

pytestmark = pytest.mark.slow

HEALTHY = ROOT / "cassettes" / "invoices-healthy.jsonl"
OTHER_TASK = ROOT / "cassettes" / "smollm2-spiral.jsonl"


def git(*words):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.test", *words]
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout


def commit(**files):
    for name, source in files.items():
        shutil.copy(source, f"runs/{name}.jsonl")
    git("add", "--all")
    git("commit", "--quiet", "--allow-empty", "--message", "Cassettes")


@pytest.fixture
def repository(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git("init", "--quiet", "--initial-branch", "main")
    Path("runs").mkdir()


def run_of(*turns, **fields):
    """Each turn is a string of the paths that it reads."""
    calls = (tuple(ToolCall("read", {"path": path}, result="ok") for path in turn.split()) for turn in turns)
    return Run(tuple(Turn(number, calls=each) for number, each in enumerate(calls, 1)), **fields)


# Whether the agent behaved the same.


@pytest.mark.parametrize(
    ("before", "after", "summary"),
    [
        (["a", "b"], ["a", "", "b"], "behaved the same"),
        (["a b"], ["b a"], "behaved the same"),
        (["a", "b"], ["b a"], "behaved the same"),
        (["a", "b"], ["b", "a"], "makes the same calls in another order"),
        (["a", "b", "a"], ["a", "a", "b"], "makes the same calls in another order"),
        (["a"], ["a", "b"], 'now calls read(path="b")'),
        (["a", "b"], ["a"], 'no longer calls read(path="b")'),
        (["a"], ["a", "a a"], 'calls read(path="a") 3 times, not once'),
        (["a"], ["b"], 'calls read(path="b") in place of read(path="a")'),
    ],
)
def test_behaviour_is_the_calls_and_their_order(before, after, summary):
    behaviour = package.diff(run_of(*before), run_of(*after)).behaviour
    assert (behaviour.summary, behaviour.same) == (summary, summary == "behaved the same")
    assert behaviour.turns == f"{len(before)} → {len(after)}"


def test_long_arguments_are_quoted_where_they_differ_and_ignored_text_is_no_behaviour():
    before, after = run_of("x" * 300 + "-mon"), run_of("x" * 300 + "-tue")
    assert re.fullmatch(
        'calls read with path …x+-tue" in place of …x+-mon"', package.diff(before, after).behaviour.summary
    )
    assert package.diff(before, after, ignore="mon|tue").behaviour.same


def test_another_ending_is_another_behaviour():
    stopped = run_of("a", actions=(Action(2, "spiral", "stop", "Enough.", moment="before_turn"),))
    assert package.diff(run_of("a"), stopped).behaviour.summary == "is now stopped by spiral"
    assert package.diff(run_of("a"), run_of("a", cut_off=True)).behaviour.summary == "is now cut off before its end"


# diff --git


def test_a_shared_change_is_stated_once_and_then_the_runs_that_behave_otherwise(repository, model):
    def record(name, *turns, **setup):
        model.brain = script(*turns)
        with package.record(f"runs/{name}.jsonl", force=True):
            agent(prompt=f"Task {name}.", **setup)

    for name in "abcde":
        record(name, "x")
    commit()
    for name in "abc":
        record(name, "x", system="Be short.")
    record("d", "x", "y", system="Be short.")
    shown = report("diff --git", 1).stdout
    assert shown.count("system prompt") == 1
    assert 'the system prompt changed in 4 runs\n    was "Be brief."\n    now "Be short."\n' in shown
    assert re.search(r'runs/d.jsonl: turns 2 → 3, cost \$0.\d+ → \$0.\d+\n    now calls read\(path="y"\)', shown)
    assert "runs/a.jsonl" not in shown
    assert "behaved the same in 3 of 4 runs. Turns 8 → 9" in shown
    found = as_json("diff --git", 1)
    assert [row["behaviour"]["same"] for row in found["runs"]] == [True, True, True, False]
    assert (found["unchanged"], found["commit"]) == (1, git("rev-parse", "HEAD").strip())
    assert found["changes"][0]["runs"] == [f"runs/{name}.jsonl" for name in "abcd"]
    assert package.diff_git().to_dict() == found
    assert "- the system prompt changed in 4 runs\n" in report("diff --git --markdown", 1).stdout
    assert as_json("diff --git runs/a.jsonl --ignore-field system")["same"]
    commit()
    assert "5 unchanged" in report("diff --git").stdout
    assert as_json("diff --git HEAD~1", 1)["runs"][3]["behaviour"] == found["runs"][3]["behaviour"]


def test_each_place_of_a_changed_prompt_is_quoted():
    rules = "".join(f"Rule {number} holds.\n" for number in range(50))
    prompts = f"Be kind. {rules}Never refund.", f"Be calm. {rules}Always refund."
    markdown = package.diff(*(Run((Turn(1, setup=Setup(system=prompt)),)) for prompt in prompts)).markdown()
    assert re.findall('(?:was|now) `"(.*)"`', markdown) == ["Be kind. ", "Be calm. ", "Never refund.", "Always refund."]


def test_new_deleted_renamed_and_gzipped_cassettes(repository):
    commit(moved=HEALTHY, packed=SPIRAL, gone=OTHER_TASK, reworked=SPIRAL)
    Path("runs/moved.jsonl").rename("runs/renamed.jsonl")
    Path("runs/packed.jsonl.gz").write_bytes(gzip.compress(SPIRAL.read_bytes()))
    shutil.copy(ROOT / "cassettes" / "invoices-rule-in-loop.jsonl", "runs/recorded-again.jsonl")
    shutil.copy(ROOT / "cassettes" / "perfectionist.jsonl", "runs/added.jsonl")
    for name in ("packed", "gone", "reworked"):
        Path(f"runs/{name}.jsonl").unlink()
    unstaged = as_json("diff --git", 1)
    assert (unstaged["only_in_a"], unstaged["only_in_b"]) == (["runs/gone.jsonl"], ["runs/added.jsonl"])
    assert {row["a"]: (row["b"], row["same"]) for row in unstaged["runs"]} == {
        "HEAD:runs/moved.jsonl": ("runs/renamed.jsonl", True),
        "HEAD:runs/packed.jsonl": ("runs/packed.jsonl.gz", True),
        "HEAD:runs/reworked.jsonl": ("runs/recorded-again.jsonl", False),
    }
    git("add", "--all")
    assert as_json("diff --git", 1) == unstaged
    commit()
    Path("runs/packed.jsonl.gz").write_bytes(gzip.compress(HEALTHY.read_bytes()))
    assert "runs/packed.jsonl.gz: turns 6 → 3" in report("diff --git", 1).stdout


def test_a_damaged_version_is_named_once_and_other_files_are_left_out(repository):
    Path("runs/was-bad.jsonl").write_text(SPIRAL.read_text().replace('{"line":3,', "{", 1))
    Path("data.jsonl").write_text('{"question": 1}\n')
    commit(emptied=SPIRAL, fine=SPIRAL)
    shutil.copy(SPIRAL, "runs/was-bad.jsonl")
    shutil.copy(HEALTHY, "runs/fine.jsonl")
    Path("runs/emptied.jsonl").write_text("")
    Path("runs/headless.jsonl").write_text(SPIRAL.read_text().partition("\n")[2])
    Path("data.jsonl").write_text('{"question": 2}\n')
    Path("runs/chats.jsonl").write_text('{"messages": [{"role": "user", "content": "Hi."}]}\n')
    found = as_json("diff --git", 2)
    damaged = ["runs/emptied.jsonl", "runs/headless.jsonl", "HEAD:runs/was-bad.jsonl"]
    assert [each["file"] for each in found["damaged_files"]] == damaged
    assert all(each["error"].startswith(each["file"]) for each in found["damaged_files"])
    assert (found["only_in_b"], found["skipped_files"], len(found["runs"])) == ([], 2, 4)


def test_a_damaged_run_with_no_partner_is_listed_once():
    for folder in ("a", "b"):
        Path(folder).mkdir()
        shutil.copy(SPIRAL, f"{folder}/fine.jsonl")
    Path("b/broken.jsonl").write_text("?")
    shown = report("diff a b", 2).stdout
    assert [line.split()[0] for line in shown.splitlines()] == ["fine.jsonl", "broken.jsonl", "Compared"]
    assert "no partner" not in shown


@pytest.mark.parametrize("name", ["-x", "test[a-1]", ":(top)x", "*", 'é "b"\t\n', "a#1"], ids=range(6))
def test_odd_names_from_a_subfolder(repository, monkeypatch, name):
    commit(**{name: HEALTHY, "testa": HEALTHY})
    for each in (name, "testa"):
        shutil.copy(SPIRAL, f"runs/{each}.jsonl")
    monkeypatch.chdir("runs")
    shown = report(["diff", "--git", "--markdown", "main", "--", f"{name}.jsonl"], 1).stdout
    assert "the same in 0 of 1 run." in shown
    assert package.diff_git("main", f"{name}.jsonl").runs[0].name == f"{name}.jsonl"
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    assert {row.name for row in package.diff_git().runs} == {f"../{name}.jsonl", "../testa.jsonl"}


def test_line_ends_and_a_touched_file_are_no_change_and_the_index_is_left_alone(repository):
    git("config", "core.autocrlf", "true")
    commit(recorded=SPIRAL, checked_out=SPIRAL)
    Path("runs/checked_out.jsonl").write_bytes(SPIRAL.read_bytes().replace(b"\n", b"\r\n"))
    os.utime("runs/recorded.jsonl", (0, 0))
    index = Path(".git/index").read_bytes()
    found = as_json("diff --git")
    assert (found["runs"], found["unchanged"], Path(".git/index").read_bytes()) == ([], 2, index)


def test_a_cassette_that_git_stores_through_a_filter_is_read_as_a_checkout_gives_it(repository):
    Path(".gitattributes").write_text("*.jsonl filter=coded\n")
    git("config", "filter.coded.clean", "tr a-z n-za-m")
    git("config", "filter.coded.smudge", "tr a-z n-za-m")
    commit(a=HEALTHY)
    shutil.copy(SPIRAL, "runs/a.jsonl")
    assert "turns 3 → 6" in report("diff --git", 1).stdout


def test_before_the_first_commit_all_are_new(repository):
    shutil.copy(SPIRAL, "runs/a.jsonl")
    found = as_json("diff --git", 1)
    assert (found["commit"], found["only_in_b"]) == (None, ["runs/a.jsonl"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--git mian", "mian is no commit, and no path"),
        ("--git HEAD~5 runs", "HEAD~5 is no commit"),
        ("--git main...HEAD", "not a range"),
        ("--git -- --output=stolen", "--output=stolen is no commit"),
        ("--git HEAD lost.jsonl", "lost.jsonl is no commit, and no path"),
        ("--git ..", "outside the repository"),
        ("--git inner/a.jsonl", "in a repository of its own"),
        ("--git runs", "runs~0 for the commit, or ./runs"),
        ("--git empty", "no cassettes were found in empty"),
        ("--git --ignore (", "--ignore"),
        ("--git --markdown --json", "do not go together"),
        ("runs", "Give two runs, two folders, or --git"),
    ],
)
def test_bad_arguments_get_one_line(repository, words, message):
    commit(a=SPIRAL)
    git("branch", "runs")
    Path("empty").mkdir()
    git("init", "--quiet", "inner")
    shutil.copy(SPIRAL, "inner/a.jsonl")
    assert message in refusal(f"diff {words}")
    assert git("status", "--porcelain") == "?? inner/\n"


def test_outside_a_repository(monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(Path.cwd().parent))
    assert "in no git repository" in refusal("diff --git")
    monkeypatch.setenv("PATH", "")
    assert "git, which is not installed" in refusal("diff --git")


# --markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = [
    *(
        "`",
        "```",
        "~~~",
        "\n",
        "\n\n",
        "\r",
        "\t",
        " ",
        "    ",
        "|",
        "\\",
        "*",
        "_",
        "# ",
        "- ",
        "1. ",
        "> ",
        "$",
        "\0",
    ),
    *("@team", "#12", "GH-1", "deadbeef", ":tada:", "&amp;", "<b>", "<!--", "[a](b)", "![a](b)", "[^1]", "[x] "),
    *("http://a.test", "www.a.test", "a@b.test", "word", "7", "\u202e", "\ud800", HOSTILE),
]
TEXTS = st.lists(st.sampled_from(MARKUP) | st.text(max_size=2), min_size=1, max_size=8).map("".join)


def code_spans(markdown):
    """The texts in code spans, having checked that all else is our headings, our lists and plain words."""
    blocks = PARSER.parse(markdown)
    kinds = {block.type.removesuffix("_open").removesuffix("_close") for block in blocks}
    assert kinds <= {"heading", "paragraph", "bullet_list", "list_item", "inline"}
    assert sum(block.type == "heading_open" for block in blocks) == len(re.findall("^###", markdown, re.MULTILINE))
    parts = [part for block in blocks for part in block.children or ()]
    assert {part.type for part in parts} <= {"text", "code_inline"}
    for plain in (part.content for part in parts if part.type == "text"):
        assert re.fullmatch(r"[A-Za-z0-9 ,:.'$→]*", plain)
        assert not re.search(r"[0-9a-f]{7}|[:.][A-Za-z]", plain)
    return [part.content for part in parts if part.type == "code_inline"]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(name=TEXTS, tool=TEXTS, text=TEXTS)
def test_recorded_text_stays_text_in_markdown(name, tool, text):
    def run(said, tools, *calls):
        setup = Setup(said, said, tools, {tool: said})
        return Run(
            (Turn(1, prompt=said, calls=calls, setup=setup), Turn(2, calls=(ToolCall(tool, {}, result=said),))), name
        )

    after = run(text + "!", {"old": {}, tool: {"name": tool}}, ToolCall(tool, {text: text}))
    markdown = package.diff(run("Before.", {"old": {}}), after).markdown()
    assert "Behaviour changed in 1 run" in markdown
    assert code_spans(markdown)


@pytest.mark.parametrize("text", ["`", "a``b`", " a ", "|\\|", "![a](b) @team <b>"])
def test_markdown_keeps_a_quoted_text_as_it_is(text):
    assert code_spans(as_markdown(Review([Name(text)], "", [Section("All", [Finding([Quote(text)])])]))) == [text] * 2


def test_markdown_fits_a_comment_and_counts_what_it_leaves_out():
    many = [Finding([Name(f"{number}")], [[Quote("é`" * 5000)]] * 8) for number in range(300)]
    markdown = as_markdown(Review(["All"], "", [Section("Long", many), Section("Short", [Finding([Name("kept")])])]))
    assert MOST_BYTES * 0.8 < len(markdown.encode()) <= MOST_BYTES
    shown = [span for span in code_spans(markdown) if span.isdecimal()]
    assert f"- and {300 - len(shown)} more\n" in markdown
    assert "- `kept`" in markdown


def test_markdown_of_two_folders():
    for folder, source in (("a", HEALTHY), ("b", SPIRAL)):
        Path(folder).mkdir()
        shutil.copy(source, f"{folder}/run.jsonl")
        shutil.copy(source, f"{folder}/@{folder}.jsonl")
    markdown = report("diff a b --markdown", 1).stdout
    assert "#### New\n\n- `@b.jsonl`\n\n#### Deleted\n\n- `@a.jsonl`" in markdown
    assert "- the tool `read_file` began to fail in 1 run: `run.jsonl`" in markdown
    assert markdown == package.diff("a", "b").markdown()


# Transcripts


@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
def test_a_transcript_is_whole_and_the_same_for_each_recording(model, api):
    model.brain = script("a")
    for name in ("one", "two"):
        with package.record(f"{name}.jsonl"):
            agent(lambda name, args: "x" * 500 + "\nuser\n" + HOSTILE, api, stream=name == "two", system="Be\nbrief.")
    shown = report("show --transcript one.jsonl").stdout
    assert shown == report("show --transcript two.jsonl").stdout
    headings = [line for line in shown.splitlines() if line and not line.startswith(" ")]
    setup = ["model claude-haiku-4-5", "settings", "system prompt", "tool read"]
    assert headings == [*setup, "user", "assistant", "call read", "result of read", "assistant"]
    assert all(text in shown for text in ("    Be\n    brief.\n", "Read a file.", '"properties"', "x" * 500, "Done."))
    assert "\x1b" not in shown


def test_the_manuals_two_lines_make_git_diff_print_transcripts(repository, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    lines = re.findall(r"^(?:\$ )?(.*diff[=.]replay.*)", (ROOT / "docs" / "suite.md").read_text(), re.MULTILINE)
    assert len(lines) == 2
    subprocess.run(" && ".join(lines), shell=True, check=True)
    Path("data.jsonl").write_text('{"role": "user", "content": "one"}\n')
    Path("runs/b.jsonl.gz").write_bytes(gzip.compress(SPIRAL.read_bytes()))
    shutil.copy(HEALTHY, "-a.jsonl")
    commit(broken=SPIRAL)
    edit("-a.jsonl", "small firm", "large firm")
    edit("data.jsonl", "one", "two")
    edit("runs/broken.jsonl", '{"line":3,', '<<<<<<< ours\n{"line":3,')
    Path("runs/b.jsonl.gz").write_bytes(gzip.compress(SPIRAL.read_bytes(), 1))
    assert [line[:34] for line in git("diff", "--unified=0", "--", "-a.jsonl", "*.gz").splitlines()[5:]] == [
        "-    You look after a small firm's",
        "+    You look after a large firm's",
    ]
    shown = git("diff", "data.jsonl", "runs/broken.jsonl")
    assert '+{"role": "user", "content": "two"}' in shown
    assert "+<<<<<<< ours" in shown
