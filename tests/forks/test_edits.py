"""Edit and continue: a changed result, a changed call, and something said."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.apis.composers import text_with_args
from replay.model.entries import Skip
from replay.model.turns import ToolCall

import bare_agent
from edits import ALL_THREE, READS, check_all_three, each_api, noting, paths, plays
from forking import on_gemini, recorded
from harness import BARE_AGENT, HOSTILE, KEY, as_json, message_list, refusal, report
from scripted_model import say
from talk import SCHEMA, agent, both_ways, every_way, failing, script
from text_agent import block, history_of, text_agent


@each_api
def test_the_model_gets_another_result(model, api, stream):
    recorded(model, brain=READS, api=api, stream=stream)
    with replay.fork("run.jsonl", output="fork.jsonl", tools="live", set_result={"2.2": "fine"}):
        got = agent(api=api, stream=stream)
    assert [seen.results[:3] for seen in model.seen] == [["the text of a", "the text of b", "fine"]] * 2
    changed = replay.load("fork.jsonl").turns[1].calls[1]
    assert (changed.result, changed.failed) == ("fine", False)
    assert plays(api=api, stream=stream) == got


@every_way
def test_the_agent_runs_another_call(model, api, stream):
    recorded(model, brain=READS, api=api, stream=stream)
    ran = []
    with replay.fork("run.jsonl", output="fork.jsonl", tools="live", set_args={(2, 2): {"path": "good"}}):
        got = agent(noting(ran), api, stream)
    assert ran == paths(model.seen[-1]) == ["a", "b", "good", "c"]
    assert (len(model.seen), model.seen[0].results[-1]) == (2, "the text of good")
    assert plays(api=api, stream=stream) == got


@each_api
def test_the_user_says_something(model, api, stream):
    recorded(model, brain=READS, api=api, stream=stream)
    with replay.fork("run.jsonl", output="fork.jsonl", tools="live", say={3: "Mind the gap."}):
        got = agent(api=api, stream=stream)
    assert len(model.seen) == 2
    for seen in model.seen:
        sent = json.dumps(seen.body)
        assert sent.count("Mind the gap.") == 1
        assert "ERROR: try again" in sent.partition("Mind the gap.")[0]
    assert "the text of c" in sent.partition("Mind the gap.")[2]
    assert replay.load("fork.jsonl").turns[2].prompt == "Mind the gap."
    assert plays(api=api, stream=stream) == got


@each_api
def test_the_builtin_agent_takes_all_three_edits(model, api, stream):
    recorded(model, brain=READS, api=api, stream=stream)
    report(f"fork run.jsonl {ALL_THREE}")
    check_all_three(model)


@both_ways
def test_the_builtin_agent_takes_all_three_edits_on_gemini(model, stream):
    recorded(model, on_gemini, READS, stream=stream)
    report(f"fork run.jsonl {ALL_THREE}")
    check_all_three(model)


@both_ways
def test_an_agent_on_gemini_takes_all_three_edits(model, stream):
    recorded(model, on_gemini, READS, stream=stream)
    edits = {"set_args": '2.2={"path": "new"}', "set_result": "2.2=fine", "say": "3=Hurry."}
    with replay.fork("run.jsonl", output="own.jsonl", tools="live", **edits):
        on_gemini(stream)
    check_all_three(model)
    plays("own.jsonl", on_gemini, stream=stream)


@both_ways
def test_both_kinds_of_agent_take_all_three_edits_on_ollama(model, stream):
    recorded(model, brain=READS, api="ollama", stream=stream)
    report(f"fork run.jsonl {ALL_THREE}")
    check_all_three(model)
    model.seen.clear()
    edits = {"set_args": '2.2={"path": "new"}', "set_result": "2.2=fine", "say": "3=Hurry."}
    with replay.fork("run.jsonl", output="own.jsonl", tools="live", **edits):
        got = agent(api="ollama", stream=stream)
    check_all_three(model)
    assert plays("own.jsonl", api="ollama", stream=stream) == got


@pytest.mark.parametrize("way", ["held", "refer"])
def test_edits_reach_a_history_that_the_server_holds(model, way):
    options = {"api": "responses", way: True}
    recorded(model, brain=READS, **options)
    edits = {"set_args": '2.2={"path": "new"}', "set_result": "2.2=fine", "say": "3=Hurry."}
    with replay.fork("run.jsonl", output="fork.jsonl", tools="live", **edits):
        got = agent(**options)
    check_all_three(model)
    assert plays(**options) == got


def test_calls_in_text_take_all_three_edits(model):
    model.brain = lambda seen: [say(block("ls") if len(history_of(seen)) < 4 else "Done.")]
    with replay.record("run.jsonl"):
        text_agent()
    edits = {"set_args": {2: {"command": "pwd"}}, "set_result": {2: "fine"}, "say": {3: "Hurry."}}
    with replay.fork("run.jsonl", output="fork.jsonl", tools="live", **edits):
        assert text_agent() == ["ls", "pwd"]
    told = history_of(model.seen[-1])[-3:]
    assert [each["content"] for each in told] == [block("pwd"), "fine", "Hurry."]
    assert [turn.prompt for turn in replay.load("fork.jsonl").turns] == ["Go.", None, "Hurry."]
    assert plays(run=text_agent) == ["ls", "pwd"]
    report("""fork run.jsonl --set-args '2={"command": "pwd"}' --set-result 2=fine --say 3=Hurry. -o builtin.jsonl""")
    assert history_of(model.seen[-1])[-3:] == told


@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1).map(str.strip).filter(bool))
def test_a_call_in_text_is_rewritten_whole_or_not_at_all(command):
    text = text_with_args(f"First ls.\n{block('ls')}", ToolCall("bash", {"command": "ls"}), {"command": command}, None)
    assert text == f"First ls.\n{block(command)}" or (text is None and "`" in command)


RAN = []


def tool(name, args):
    RAN.append(args["path"])
    return failing(name, args)


def with_tool():
    RAN.clear()
    agent(lambda name, args: tool(name, args))
    return RAN


@pytest.mark.parametrize(
    ("tools", "edit", "ran"),
    [
        (None, {"set_args": {"2.2": {"path": "good"}}}, ["good", "c"]),
        (None, {"set_result": {"2.2": "fine"}}, ["c"]),
        ("skip", {"set_args": {"2.2": {"path": "good"}}}, ["good", "c"]),
        ("skip", {"set_result": {"2.2": "fine"}}, ["c"]),
        ("skip", {"say": {3: "Hurry."}}, ["c"]),
    ],
)
@pytest.mark.filterwarnings("ignore:The recording has no workspace=")
def test_only_the_changed_call_and_the_live_ones_run(model, tools, edit, ran):
    model.brain = READS
    with replay.record("run.jsonl", hooks=[tool]):
        with_tool()
    with replay.fork("run.jsonl", output="fork.jsonl", hooks=[tool], tools=tools, **edit):
        assert with_tool() == ran
    assert any(word in json.dumps(model.seen[-1].body) for word in ("the text of good", '"fine"', "Hurry."))
    with replay.play("fork.jsonl", hooks=[tool]):
        assert with_tool() == []


def test_a_hook_that_comes_later_gives_what_the_agent_gave(model):
    recorded(model, brain=READS)
    report("fork run.jsonl --set-result 2.2=fine -o fork.jsonl")
    with replay.play("fork.jsonl", hooks=[tool]):
        assert with_tool() == []


def test_the_files_are_those_of_the_changed_call(model):
    def work():
        agent(lambda name, args: write(args["path"]))

    model.brain = script("a", "b", "c")
    with replay.record("../run.jsonl", workspace=".", hooks=[write]):
        work()
    with replay.fork("../run.jsonl", output="../fork.jsonl", hooks=[write], set_args={2: {"path": "new"}}) as fork:
        work()
    assert sorted(each.name for each in fork.workspace.iterdir()) == ["a", "c", "new"]


def write(path):
    Path(path).write_text("x")
    return "written"


@pytest.fixture
def forked(model):
    recorded(model, brain=READS)
    report(f"fork run.jsonl {ALL_THREE}")
    model.seen.clear()


def test_a_fork_of_a_fork_keeps_the_edits_that_it_replays(model, forked):
    report("fork fork.jsonl --set-result 3=more -o second.jsonl")
    assert (model.seen[0].results[2:], json.dumps(model.seen[0].body).count("Hurry.")) == (["fine", "more"], 1)
    assert [edit.place for edit in replay.load("second.jsonl").edits] == ["2.2", "2.2", "3", "3.1"]
    report("fork fork.jsonl --set-result 2.2=finer -o third.jsonl")
    assert model.seen[1].results[2] == "finer"
    assert "does without it" in report("fork fork.jsonl --at 2 -o early.jsonl").output


def test_show_marks_the_edits(forked):
    shown = report("show fork.jsonl").stdout
    assert 'edited, the arguments were: {"path":"bad"}' in shown
    assert (shown.count("Hurry."), "edited, the user says: Hurry." in shown) == (1, True)
    assert "Edits: --set-args 2.2, --set-result 2.2, --say 3." in shown
    assert "(--set-args 2.2)" in report("show fork.jsonl --turn 2").stdout


def test_the_json_of_show_lists_the_edits(forked):
    first, _, last = as_json("show fork.jsonl")["edits"]
    assert first == {"turn": 2, "call": 1, "change": "args", "args": {"path": "new"}, "was": '{"path":"bad"}'}
    assert last == {"turn": 3, "call": None, "change": "say", "text": "Hurry.", "was": None}


def test_an_edit_stays_text_and_keeps_no_secret(model):
    recorded(model, brain=READS)
    report(["fork", "run.jsonl", "--say", f"3={HOSTILE} {KEY}", "--set-result", f"2.2={KEY}", "-o", "fork.jsonl"])
    report("show fork.jsonl --html page.html")
    page = Path("page.html").read_text()
    assert (page.count('<b class="tag guard">edited</b>'), "<script>document" in page) == (2, False)
    assert "\x1b" not in report("show fork.jsonl").stdout
    assert KEY not in Path("fork.jsonl").read_text()


@pytest.mark.parametrize(
    ("option", "summary", "values"),
    [
        ("--set-result 1=fine", "set a result: --set-result 1.1", ["ERROR: try again", "fine"]),
        (
            """--set-args '1={"path": "c"}'""",
            "changed a call: --set-args 1.1",
            ['read {"path":"bad"}', 'read {"path":"c"}'],
        ),
        ("--say 2=Hurry.", "had the user say something: --say 2", [None, "Hurry."]),
    ],
)
def test_diff_names_the_edit_and_nothing_else(model, option, summary, values):
    recorded(model, brain=script("bad", "bad", "c"))
    report(f"fork run.jsonl {option} -o fork.jsonl")
    (only,) = as_json("diff run.jsonl fork.jsonl", 1)["differences"]
    assert (only["kind"], only["summary"], only["values"], only["a"]) == (
        "edit",
        f"an edit {summary}",
        values,
        only["b"],
    )
    assert as_json("diff fork.jsonl fork.jsonl")["same"]


def test_a_control_starts_at_the_same_turn_without_the_edit(model):
    recorded(model, brain=READS)
    document = as_json("fork run.jsonl --set-result 2.2=fine --control -o forks")
    assert sorted(seen.results[2] for seen in model.seen if len(seen.steps) == 3) == ["ERROR: try again", "fine"]
    (control,) = document["controls"]
    assert (replay.load(control["output"]).edits, len(model.seen)) == ([], 4)


def test_a_control_whose_tools_would_run_again_skips_them(model):
    model.brain = script("a")
    with replay.record("run.jsonl"):
        bare_agent.loop(failing)
    model.seen.clear()
    command = ["fork", "run.jsonl", "--set-args", '1={"path": "b"}', "--control", "--shared-folder"]
    forks = as_json([*command, "--", "python", BARE_AGENT])
    assert replay.load(forks["controls"][0]["output"]).first(Skip).turn == 2


def test_a_file_gives_the_text(model):
    recorded(model, brain=READS)
    Path("result.txt").write_bytes(b"\xef\xbb\xbfa=b\r\n\xc3\xa9\r\n")
    Path("args.json").write_bytes(b'\xef\xbb\xbf{"path":\r\n "a"}\r\n')
    report("fork run.jsonl --set-result 2.1=@result.txt --set-result 2.2=@@home --set-args 2.2=@args.json -o f.jsonl")
    assert (model.seen[0].results[1:], paths(model.seen[0])) == (["a=b\né\n", "@home"], ["a", "b", "a"])


def test_what_cannot_take_effect_is_refused_before_anything_is_spent(model):
    recorded(model, brain=READS)
    Path("latin.txt").write_bytes(b"\xe9")
    for options, cause in {
        "--set-result 9=x": "has only 4 turns",
        "--set-result 0=x": "turns count from 1",
        "--set-result 4=x": "turn 4 has no tool call",
        "--set-result 2=x": "turn 2 has 2 calls, so say which",
        "--set-result 2.3=x": "--set-result 2.3: turn 2 has 2 calls",
        "--set-result 2.0=x": "calls count from 1",
        "--set-result 1": "takes TURN.CALL=TEXT",
        "--set-result 1=x --set-result 1.1=y": "given twice",
        "--set-result 1=@none.txt": "cannot be read",
        "--set-result 1=@latin.txt": "not UTF-8",
        "--set-result 3=x --at 2": "--at 2 makes it live",
        "--set-args 1={": "not JSON",
        "--set-args 1=[]": "must be a JSON object",
        "--set-args 1={}": "the recording has no result",
        "--set-args 1={} --at 3": "cannot go with --at 3",
        "--set-args 1={} --say 3=x": "cannot go with --say 3",
        "--say 5=x": "has only 4 turns",
        "--say 2.1=x": "no such place",
        "--say 2=": "nothing to say",
        "--say 4=x --guard max-turns=2": "would never be reached",
    }.items():
        assert cause in refusal(f"fork run.jsonl {options} -o fork.jsonl"), options
    assert (model.seen, Path("fork.jsonl").exists()) == ([], False)


def test_a_log_is_edited_by_its_own_turn_numbers(model):
    model.brain = READS
    steps = [
        [("read", {"path": path}, failing("read", {"path": path})) for path in turn]
        for turn in (["a"], ["b", "bad"], ["c"])
    ]
    messages = json.loads(Path(message_list(steps)).read_text())
    tools = [{"name": "read", "input_schema": SCHEMA}]
    Path("log.json").write_text(json.dumps({"model": "claude-haiku-4-5", "tools": tools, "messages": messages}))
    report(f"fork log.json {ALL_THREE}")
    check_all_three(model)


@pytest.mark.parametrize(
    ("args", "written"),
    [
        ({"path": "b", "lines": 9}, '{"path": "b",  "lines": 9}'),
        ({"path": "b", "lines": 5}, '{"path": "b",  "lines": 5}'),
        ({"file": "b"}, None),
    ],
)
def test_arguments_in_a_text_of_their_own_layout_are_changed_one_by_one(args, written):
    action = "Action: read\nAction Input: "
    text = text_with_args(
        action + '{"path": "a",  "lines": 5}', ToolCall("read", {"path": "a", "lines": 5}), args, None
    )
    assert text == (written and action + written)


def test_a_result_cannot_be_set_for_a_call_that_a_guard_refuses(model):
    recorded(model)
    assert "no-retry refuses that call" in refusal("fork run.jsonl --guard no-retry --set-result 2=fine")
