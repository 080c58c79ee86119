"""What `replay ui` lets a page do, and what it does not."""

import shlex
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness import BARE_AGENT, SPIRAL, as_json, report
from talk import retrying
from ui import serving_ui

RUN = "cassettes/run.jsonl"
GUARD = """
import pathlib, replay
pathlib.Path(__file__).with_suffix(".loaded").touch()

class Mine(replay.Guard):
    def before_call(self, call):
        return replay.Refuse("Not that one.")
"""


@pytest.fixture(autouse=True)
def cassettes():
    Path("cassettes").mkdir()
    shutil.copy(SPIRAL, RUN)


def test_every_request_needs_the_token_the_host_and_its_own_origin(model):
    with serving_ui(f"-- python {BARE_AGENT}") as ui:
        token = urlsplit(ui.url).path
        for target in ("/", "/style.css", f"/run?path={RUN}", token[:-1], f"{token[:-2]}/", "/%C3%A9/"):
            assert ui.ask("GET", target).status == 403
        for headers in ({"Host": "pages.example"}, {"Origin": "http://pages.example"}, {"Origin": "null"}):
            assert ui.ask("GET", token, headers=headers).status == 403
            assert ui.ask("POST", f"{token}record", "start=", headers).status == 403
        assert ui.ask("POST", "/record", "start=").status == 403
    assert model.seen == []


def test_a_page_from_its_own_origin_has_a_strict_policy_and_only_a_post_starts_anything(model):
    with serving_ui(f"-- python {BARE_AGENT}") as ui:
        _, place, token, *_ = urlsplit(ui.url)
        assert ui.get("record", start="").status == 200
        answer = ui.ask("GET", token, headers={"Origin": f"http://{place}"})
        policy = answer.headers["Content-Security-Policy"]
        assert (answer.status, "default-src 'none'" in policy, "unsafe" in policy) == (200, True, False)
        assert "Recording 1" not in answer.text
    assert model.seen == []


def test_the_ui_reads_only_under_its_paths():
    shutil.copy(SPIRAL, "private.jsonl")
    Path("cassettes/link.jsonl").symlink_to("../private.jsonl")
    with serving_ui() as ui:
        assert "contoso" in ui.get("run", path=RUN).text
        for path in ("private.jsonl", "cassettes/../private.jsonl", "cassettes/link.jsonl", SPIRAL, "a\0b"):
            answers = [ui.get("run", path=path), ui.get("compare", a=RUN, b=path)]
            assert [(each.status, "contoso" in each.text) for each in answers] == [(400, False)] * 2
            assert "Start the" not in ui.post("fork", path=path).text + ui.post("bisect", path=path).text


def test_the_ui_loads_only_the_guard_files_that_it_was_started_with():
    for name in ("given", "other"):
        Path(f"{name}.py").write_text(GUARD)
    with serving_ui("--guard given.py:Mine") as ui:
        assert "given.py:Mine first acts at turn 1" in ui.get("run", path=RUN, tab="guards").text
        for answer in (
            ui.get("run", path=RUN, guard="other.py:Mine"),
            ui.post("fork", path=RUN, guard="other.py:Mine"),
        ):
            assert "nor one that replay ui was started with" in answer.text
    assert [path.name for path in Path().glob("*.loaded")] == ["given.loaded"]


@pytest.mark.slow
def test_an_at_sign_stays_text_and_the_command_line_does_the_same(model):
    Path("secret.txt").write_text("the secret")
    with serving_ui() as ui:
        form = {"path": RUN, "turn": 2, "result_0": "@secret.txt", "system": "Be 'brief'."}
        [command] = ui.post("fork", **form).commands
        assert model.seen == []
        ui.once_it_says("Ended.", ui.post("fork", **form, start="").goes_to)
    from_the_page, model.seen[:] = [seen.body for seen in model.seen], []
    report(shlex.split(command)[1:])
    assert [seen.body for seen in model.seen] == from_the_page
    assert model.seen[0].results[1] == "@secret.txt"


def test_one_budget_holds_over_all_that_the_page_starts(model):
    model.brain = retrying
    with serving_ui(f"--budget 0.002 --price 1/1 -- python {BARE_AGENT}") as ui:
        assert "1 run can cost at most $0.0020, by --budget" in ui.post("record").text
        ends = [ui.once_it_says("Ended.", ui.post("record", start="").goes_to).text for _ in range(3)]
    assert "The budget is $0.0020" in ends[-1]
    costs = [as_json(f"show {path} --price 1/1")["totals"]["cost"] for path in Path("cassettes").glob("run-*")]
    assert 0 < sum(cost or 0 for cost in costs) <= 0.002


def test_with_no_command_the_ui_runs_none():
    with serving_ui() as ui:
        assert "There is no agent to run" in ui.post("record", start="", agent="touch made").text
    assert not Path("made").exists()


def test_an_address_that_names_nothing_gets_a_page_that_says_so():
    with serving_ui() as ui:
        assert "There is no such page" in ui.get("nowhere").text
        assert "there is no turn 99" in ui.get("run", path=RUN, turn=99).text
        assert "turn takes a whole number" in ui.get("run", path=RUN, turn="first").text
        assert "there is no such job" in ui.post("stop", job=1).text.lower()
        assert "leads outside" in ui.get("job", path="..").text


@pytest.mark.parametrize("address", ["", "main.js", "nowhere"])
def test_a_browser_is_told_not_to_guess_keep_or_share_an_answer(address):
    wanted = {
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
        "Referrer-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Cross-Origin-Opener-Policy": "same-origin",
    }
    with serving_ui() as ui:
        assert ui.get(address).headers.items() >= wanted.items()
