"""A team keeps a suite of cassettes while its agent changes."""

import json
import re
import shutil
from pathlib import Path

import pytest

import replay
from replay.integrations.pytest_workers import SuiteBudget
from replay.model.entries import Bound
from replay.model.prices import Price

from harness import ROOT
from scripted_model import call
from shop import Shop, clerk
from talk import script

pytestmark = pytest.mark.slow

UPDATE, MISSING = "--replay-mode=update", "--replay-mode=missing"
WITH_TOOLS = {"test_status", "test_refund"}
ALL = {*WITH_TOOLS, "test_greeting"}
REWORDING = ("agent.py", "You help", "You assist")


@pytest.fixture
def new_shop(pytester, model, monkeypatch):
    return Shop(pytester, model, monkeypatch)


@pytest.fixture
def shop(new_shop):
    new_shop.pytest(MISSING).assert_outcomes(passed=3)
    return new_shop


def with_tests(shop, tests):
    shop.pytester.makepyfile(test_shop=f"import os, pytest, agent\n{tests}")
    assert shop.pytest(MISSING).ret == 0
    return shop


def test_a_teams_month(new_shop):
    shop = new_shop
    first = shop.pytest(MISSING)
    assert (first.ret, first.model_calls, first.effects) == (0, 7, {"find_order": 2, "refund": 1, "send_mail": 1})

    def after(edit, fail, saying, mend=(), model_calls=0, effects=(), behaviour="behaved the same"):
        shop.edit(*edit)
        broken = shop.pytest()
        assert (broken.failed, broken.model_calls, broken.effects, broken.written) == (fail, 0, {}, set())
        assert saying in broken.said
        mended = shop.pytest(UPDATE, "--replay-budget=1", *mend)
        assert (mended.ret, mended.written) == (0, fail)
        assert (mended.model_calls, mended.effects) == (model_calls, dict(effects))
        mended.stdout.fnmatch_lines(
            ["*::test_refund: updated, because *", f"    The agent {behaviour} (turns 4 → 4, *"]
        )
        shop.assert_plays()

    after(REWORDING, WITH_TOOLS, "the system prompt changed", model_calls=6)
    after(("agent.py", "TOOLS = {", 'TOOLS = {"note": tools.effect, '), ALL, "the tool note was added", model_calls=7)
    after(
        ("agent.py", '"find_order":', '"get_order":'),
        ALL,
        "the tool find_order was renamed to get_order",
        model_calls=7,
        behaviour="*get_order*",
    )
    after(("agent.py", "haiku-4-5", "sonnet-4-5"), ALL, "the model changed from claude-haiku-4-5", model_calls=7)
    shop.edit("tools.py", "def refund", "# Money goes back.\ndef refund")
    shop.assert_plays()
    after(
        ("tools.py", "has arrived", "is on its way"),
        WITH_TOOLS,
        "tools.py",
        mend=["--replay-allow=get_order"],
        model_calls=4,
        effects={"find_order": 2},
    )
    assert "is on its way" in replay.load("cassettes/test_shop/test_status.jsonl").turns[-1].text
    again = shop.pytest(UPDATE)
    assert (again.ret, again.model_calls, again.effects, again.written) == (0, 0, {}, set())
    assert "3 unchanged. No live turn was paid for." in again.said


def test_a_new_call_runs_only_if_its_tool_is_allowed(shop):
    shop.edit("agent.py", "You help", "Be careful. You help")
    refused = shop.pytest(UPDATE)
    assert (refused.failed, refused.written, refused.effects) == ({"test_refund"}, {"test_status"}, {})
    refused.stdout.fnmatch_lines(["replay: *find_order(order=8)*", "*--replay-allow*", "*::test_refund: not updated*"])
    assert replay.load(re.search(r"This run is in (\S+)", refused.said)[1]).calls[-1].args == {"order": 8}

    allowed = shop.pytest(UPDATE, "--replay-allow=find_order")
    assert (allowed.ret, allowed.written, allowed.effects) == (0, {"test_refund"}, {"find_order": 1})
    allowed.stdout.fnmatch_lines(["    The agent now calls find_order(order=8) (turns 4 → 5, cost $0.* → $0.*)"])
    assert "fork" not in Path("cassettes/test_shop/test_refund.jsonl").read_text().replace(str(Path.cwd()), "")


def test_only_missing_cassettes_are_recorded_and_only_if_their_tests_pass(shop):
    for name in ("test_status", "test_greeting"):
        Path(f"cassettes/test_shop/{name}.jsonl").unlink()
    named = shop.pytest(UPDATE)
    assert (named.failed, named.model_calls, named.written) == ({"test_status", "test_greeting"}, 0, set())
    named.stdout.fnmatch_lines([f"*::test_status: has no cassette. Record it with: pytest {MISSING}"])

    shop.edit("test_shop.py", '== "Hello."', '== "Hi."')
    recorded = shop.pytest(MISSING)
    assert (recorded.failed, recorded.written, recorded.effects) == (
        {"test_greeting"},
        {"test_status"},
        {"find_order": 1},
    )


FUSSY = """
@pytest.fixture
def fussy():
    yield
    assert os.environ.get("FAULT") != "teardown"

@pytest.mark.replay
def test_it(fussy):
    agent.answer("Where is order 7?")
    fault = os.environ.get("FAULT")
    if fault == "ctrl-c":
        raise KeyboardInterrupt
    if fault == "skip":
        pytest.skip()
    assert fault != "assert"
"""


@pytest.mark.parametrize("fault", ["assert", "teardown", "skip", "ctrl-c"])
def test_an_update_keeps_the_cassette_of_a_test_that_does_not_pass(new_shop, monkeypatch, fault):
    shop = with_tests(new_shop, FUSSY)
    shop.edit(*REWORDING)
    monkeypatch.setenv("FAULT", fault)
    done = shop.pytest(UPDATE)
    assert (done.model_calls, done.written) == (2, set())


@pytest.mark.parametrize(("before", "after", "model_calls"), [(9, 1, 0), (1, 9, 1)], ids=["fewer", "more"])
def test_a_test_that_makes_fewer_or_more_requests_is_updated(new_shop, before, after, model_calls):
    shop = with_tests(
        new_shop, f"@pytest.mark.replay\ndef test_it(): agent.answer('Where is order 7?', turns={before})"
    )
    shop.edit("test_shop.py", f"turns={before}", f"turns={after}")
    done = shop.pytest(UPDATE)
    assert (done.ret, done.model_calls, done.effects, done.written) == (0, model_calls, {}, {"test_it"})
    shop.assert_plays()


def spiralling(seen, times=6):
    return [call("find_order", order=7)] if len(seen.steps) < times else clerk(seen)


@pytest.mark.parametrize(
    ("options", "turns"),
    [
        ("guards='max-turns=2', expect='acts'", 12),
        ("guards='spiral', expect='acts'", 12),
        ("guards='spiral', keep_going=True", 12),
        ("guards='max-turns=50', expect='quiet'", 12),
        ("expect='ends-early'", 2),
    ],
)
def test_whatever_plays_is_left_alone_and_needs_no_key_and_no_server(new_shop, monkeypatch, options, turns):
    new_shop.model.brain = lambda seen: spiralling(seen, times=10)
    shop = with_tests(new_shop, "@pytest.mark.replay()\ndef test_it(): agent.answer('Where is order 7?', turns=12)")
    shop.edit("test_shop.py", "replay()", f"replay({options})")
    shop.edit("test_shop.py", "turns=12", f"turns={turns}")
    shop.assert_plays()
    for lost in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(lost)
        done = shop.pytest(UPDATE)
        assert (done.ret, done.model_calls, done.effects, done.written) == (0, 0, {}, set())


def test_an_update_says_what_it_lacks_to_go_live(shop, monkeypatch):
    shop.edit(*REWORDING)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    done = shop.pytest(UPDATE)
    assert (done.failed, done.model_calls, done.written) == (WITH_TOOLS, 0, set())
    done.stdout.fnmatch_lines(["*::test_refund: not updated*Set ANTHROPIC_API_KEY*"])


def test_new_code_in_a_tool_leaves_a_guards_test_its_whole_spiral(new_shop):
    new_shop.model.brain = spiralling
    shop = with_tests(new_shop, "@pytest.mark.replay()\ndef test_it(): agent.answer('Where is order 7?')")
    shop.edit("test_shop.py", "replay()", "replay(guards='max-turns=2', expect='acts')")
    shop.edit("tools.py", 'effect("find_order")', "pass")
    done = shop.pytest(UPDATE, "--replay-tools=recorded")
    assert (done.ret, done.model_calls, done.written) == (0, 0, {"test_it"})
    assert len(replay.load("cassettes/test_shop/test_it.jsonl").turns) == 7
    shop.assert_plays()


def test_a_guard_that_stops_the_live_turns_passes_as_it_does_in_a_play(new_shop):
    new_shop.model.brain = spiralling
    shop = with_tests(new_shop, "@pytest.mark.replay()\ndef test_it(): agent.answer('Where is order 7?')")
    shop.edit("test_shop.py", "replay()", "replay(guards='max-turns=2', expect='acts')")
    shop.edit(*REWORDING)
    shop.model.brain = clerk
    assert "a guard was expected to act, and none did" in shop.pytest(UPDATE).said
    shop.model.brain = spiralling
    done = shop.pytest(UPDATE)
    assert (done.ret, done.model_calls, done.written) == (0, 2, {"test_it"})
    shop.assert_plays()


def test_an_update_reads_the_users_files_as_a_play_does(new_shop):
    Path("prompt.txt").write_text("Help.")
    asking = "agent.answer('Hello.', system=pathlib.Path('prompt.txt').read_text())"
    shop = with_tests(new_shop, f"import pathlib\n@pytest.mark.replay(workspace='.')\ndef test_it(): {asking}")
    assert shop.pytest(UPDATE).written == set()
    Path("prompt.txt").write_text("Assist.")
    assert "It no longer has the workspace's files" in shop.pytest(UPDATE).said
    shop.assert_plays()


def test_a_recording_that_was_interrupted_still_plays_and_so_is_left_alone(new_shop):
    shop = with_tests(new_shop, "@pytest.mark.replay('run.jsonl')\ndef test_it(): agent.answer('Refund order 7.')")
    cassette = Path("cassettes/run.jsonl")
    cassette.write_text("".join(cassette.read_text().splitlines(keepends=True)[:-2]))
    for mode in ("--replay-mode=play", UPDATE):
        done = shop.pytest(mode, "-Wdefault")
        assert (done.ret, done.model_calls, done.effects, done.written) == (0, 0, {}, set())
        assert "the recording was interrupted" in done.said


OLD = """
import pytest, talk

def run_tool(name, args):
    raise AssertionError

@pytest.mark.replay("old.jsonl", tools="recorded")
def test_it():
    talk.agent(run_tool, stream=True, system="Be brief.")
"""


@pytest.mark.parametrize("version", [1, 2])
def test_a_cassette_of_an_older_format_is_left_alone_until_it_no_longer_plays(new_shop, version):
    Path("cassettes").mkdir()
    shutil.copy(ROOT / "tests" / "frozen" / f"format-{version}-anthropic.jsonl", "cassettes/old.jsonl")
    new_shop.pytester.makepyfile(test_shop=OLD)
    done = new_shop.pytest(UPDATE)
    assert (done.ret, done.model_calls, done.written) == (0, 0, set())

    new_shop.model.brain = script("bad")
    new_shop.edit("test_shop.py", "Be brief.", "Be short.")
    done = new_shop.pytest(UPDATE)
    assert (done.ret, done.model_calls, done.written) == (0, 2, {"old"})
    new_shop.assert_plays()


def test_a_log_is_only_ever_played(new_shop):
    said = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
    Path("cassettes").mkdir()
    Path("cassettes/log.json").write_text(json.dumps(said))
    test = "@pytest.mark.filterwarnings('ignore:Not compared')\n@pytest.mark.replay('log.json')\n"
    shop = with_tests(new_shop, f"{test}def test_it(): assert agent.answer('Hello.') == 'Hi.'")
    for mode in (UPDATE, "--replay-mode=record"):
        done = shop.pytest(mode)
        assert (done.ret, done.model_calls, done.written) == (0, 0, set())


SHARING = """
@pytest.mark.replay("both.jsonl")
def test_one(): agent.answer("Where is order 7?")

@pytest.mark.replay("both.jsonl")
def test_two(): agent.answer("Where is order 7?")
"""


def test_a_shared_cassette_is_made_once_and_must_suit_all_its_tests(new_shop):
    shop = with_tests(new_shop, SHARING)
    assert len(shop.model.seen) == 2
    shop.edit(*REWORDING)
    done = shop.pytest(UPDATE)
    assert (done.ret, done.model_calls, done.written) == (0, 2, {"both"})

    for test, other in (("test_one", "test_two"), ("test_two", "test_one")):
        shop.pytester.makepyfile(test_shop=f"import pytest, agent\n{SHARING}")
        shop.edit("test_shop.py", f'{test}(): agent.answer("Where', f'{test}(): agent.answer("So where')
        done = shop.pytest(UPDATE)
        assert (done.failed, done.written) == ({"test_two"}, set())
        assert "Give each test its own cassette" in done.said
        assert shop.pytest("-k", other).ret == 0


FETCHING = """
import urllib.request, tools

def fetch(order):
    with urllib.request.urlopen(f"{os.environ['TOOL_URL']}/{order}") as response:
        return response.read().decode()

agent.TOOLS.update(find_order=fetch, refund=lambda order: "Refunded.", send_mail=lambda text: "Sent.")

@pytest.mark.replay(vcr=True, tools="live")
def test_it(): agent.answer("Refund order 7.")
"""


def test_with_vcr_only_an_allowed_tool_sends_a_new_request(new_shop, monkeypatch):
    monkeypatch.setenv("TOOL_URL", new_shop.model.url)
    shop, sent = with_tests(new_shop, FETCHING), new_shop.model.others
    assert (shop.pytest(UPDATE).written, len(sent)) == (set(), 1)
    shop.edit(*REWORDING)
    assert (shop.pytest(UPDATE).written, len(sent)) == ({"test_it"}, 1)
    shop.assert_plays()

    for edit in (("agent.py", "You assist", "Be careful"), ("test_shop.py", "/{order}", "/v2/{order}")):
        shop.edit(*edit)
        before = len(sent)
        refused = shop.pytest(UPDATE, "--replay-allow=refund")
        assert (refused.failed, refused.written, len(sent)) == ({"test_it"}, set(), before)
        assert "test_it.http.yaml" in shop.pytest(UPDATE, "--replay-allow=find_order").written
        before = len(sent)
        shop.assert_plays()
        assert len(sent) == before


def test_a_program_that_a_test_starts_is_updated_too(new_shop):
    program = "import agent; agent.answer('Refund order 7.')"
    new_shop.edit("agent.py", "def run_tool", "import replay\n@replay.tool\ndef run_tool")
    new_shop.edit("pyproject.toml", 'hook = "run_tool"', "")
    starting = f"subprocess.run([sys.executable, '-c', {program!r}], check=True)"
    shop = with_tests(new_shop, f"import subprocess, sys\n@pytest.mark.replay\ndef test_it(): {starting}")
    shop.edit(*REWORDING)
    done = shop.pytest(UPDATE)
    assert (done.ret, done.model_calls, done.effects, done.written) == (0, 4, {}, {"test_it"})


MANY = """
@pytest.mark.replay
@pytest.mark.parametrize("number", range(8))
def test_it(number): agent.answer("Refund order 7.")
"""


@pytest.mark.parametrize(
    ("mode", "workers"),
    [("record", 0), ("missing", 0), *(pytest.param("update", count, marks=pytest.mark.slow) for count in (0, 2))],
)
def test_the_budget_is_for_the_whole_run(new_shop, mode, workers):
    shop = new_shop
    shop.pytester.makepyfile(test_shop=f"import pytest, agent\n{MANY}")
    if mode == "update":
        shop.pytest(MISSING)
        shop.edit(*REWORDING)
    # At this price, a reply of 200 tokens would cost $0.02.
    shop.edit("pyproject.toml", "[tool.replay]", '[tool.replay]\nprice = "0/100"\nbudget = 50')
    done = shop.pytest(f"--replay-mode={mode}", "--replay-budget=0.05", f"-n{workers}", apart=bool(workers))
    spent = float(re.search(r"Paid \$([\d.]+) for", done.said)[1])
    assert 0.03 <= spent <= 0.05
    assert re.search(rf"\b{done.model_calls} live turns", done.said)
    assert done.failed
    assert len(done.written) == 8 - len(done.failed)
    assert "--replay-budget stopped the run" in done.said


def test_what_a_worker_has_set_aside_holds_back_the_others_and_is_spent_if_it_dies(tmp_path):
    one, other = (SuiteBudget(tmp_path, 1, None, Price.parse("0/1")) for _ in range(2))
    call = Bound("any", 0, 600_000)
    with one.undisturbed():
        one.reserve(call)
    with other.undisturbed():
        assert (bool(other.shortfall(call, idle=False)), other.shortfall(call, idle=True)) == (True, None)
    one.close()
    with other.undisturbed():
        assert "$0.6000 is spent" in other.shortfall(call, idle=True)
    other.close()


def test_flags_say_what_counts_for_a_whole_suite(shop):
    shop.edit(*REWORDING)
    assert shop.pytest("--replay-ignore-field=system").ret == 0
    assert shop.pytest("--replay-ignore=help|assist").ret == 0
    shop.edit("pyproject.toml", "[tool.replay]", '[tool.replay]\nignore-field = "system"')
    shop.edit("tools.py", '"Refunded."', '"Paid back."')
    asked = shop.pytest()
    assert asked.failed == {"test_refund"}
    assert "--replay-tools" in asked.said
    assert shop.pytest("--replay-tools=recorded").ret == 0

    unanswered = shop.pytest(UPDATE)
    assert (unanswered.failed, unanswered.effects, unanswered.written) == ({"test_refund"}, {}, set())
    accepted = shop.pytest(UPDATE, "--replay-tools=recorded")
    assert (accepted.ret, accepted.model_calls, accepted.effects, accepted.written) == (0, 0, {}, {"test_refund"})
    assert "updated, because a tool's code changed" in accepted.said
    shop.assert_plays()


def test_the_projects_hook_is_that_of_the_agent_that_a_test_imports(new_shop):
    new_shop.pytester.makepyfile(test_another="def run_tool(name, args): pass")
    new_shop.pytest(MISSING)
    new_shop.assert_plays()


def test_a_misspelt_default_or_budget_is_named(new_shop):
    assert "takes a number of dollars above 0" in new_shop.pytest("--replay-budget=nan").stderr.str()
    new_shop.edit("pyproject.toml", "hook =", "hooks =")
    done = new_shop.pytest(MISSING)
    assert (done.ret != 0, done.model_calls) == (True, 0)
    assert "[tool.replay] has no key 'hooks'" in done.said
