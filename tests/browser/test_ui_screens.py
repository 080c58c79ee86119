"""`replay ui` in headless Chromium. The model is scripted, and the agents use the real SDKs."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

import scripted_model
from harness import BARE_AGENT, DATA, HOSTILE, ROOT, as_json, copy_example, edit, message_list, needs_data, replay
from scripted_model import decide
from talk import endless
from ui import chromium, serving_ui

pytestmark = pytest.mark.outside
SPIRAL = "run?path=cassettes/invoices-spiral.jsonl"
AGENT = "--hook run_tool --budget 1 --jobs 2 -- python agent.py"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def expect(locator):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    return expect(locator)


@pytest.fixture
def visit():
    """Starts `replay ui` and opens an address. It fails if a script does, or if the page asks anyone else."""

    def opened(address="", arguments="", **options):
        ui = stack.enter_context(serving_ui(arguments))
        page = browser.new_page(base_url=ui.url, **options)
        stack.callback(page.close)
        page.on("request", lambda request: request.url.startswith(ui.url) or faults.append(request.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.goto(address or "./")
        return page

    faults = []
    with chromium() as browser, ExitStack() as stack:
        yield opened
    assert faults == []


@pytest.fixture
def samples():
    shutil.copytree(ROOT / "cassettes", "cassettes")


@pytest.fixture
def example(model):
    model.brain = lambda seen: decide(seen.body)
    return copy_example


@pytest.fixture
def doomed_claim(model, monkeypatch):
    """The scripted model reads last year's rate in turn 3 of this recording, and in no fork."""
    copy_example("expenses")
    model.brain = lambda seen: scripted_model.expenses(seen.body)
    monkeypatch.setattr(scripted_model, "CHANCE_OF_A_SLIP", 1)
    replay("record -o cassettes/run.jsonl --hook run_tool -- python agent.py")
    monkeypatch.setattr(scripted_model, "CHANCE_OF_A_SLIP", 0)


def names(page):
    return page.locator(".runs [data-row]")


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def shows_turn(page, number):
    expect(page.locator("#tab-turn")).to_have_text(f"Turn {number}")


def paused(page, turn, reason):
    expect(page.locator("#debugger [role=status]")).to_contain_text(f"Paused at turn {turn}, because {reason}")


def recorded_calls(page):
    expect(page.locator("#debugger")).to_contain_text("Ended.")
    path = page.locator("h1").inner_text()
    return [call for turn in as_json(["show", path])["turns"] for call in turn["calls"]]


def test_the_list_sorts_and_filters(visit, samples):
    page = visit()
    expect(names(page)).to_have_count(7)
    press(page, "Turns")
    expect(page.locator(".runs tbody tr").first).to_contain_text(re.compile(r"perfectionist.*40\s+\$0.0742", re.S))
    page.get_by_label("Filter").select_option("spiral")
    expect(names(page)).to_have_count(4)


def test_a_search_outlasts_a_reload_and_is_marked_in_the_run_that_it_opens(visit, samples):
    page = visit()
    expect(names(page)).to_have_count(7)
    page.keyboard.press("Escape")
    page.keyboard.press("/")
    page.keyboard.type("CAT AUGUST.txt")
    expect(names(page)).to_have_text(["smollm2-rescue.jsonl"])
    page.reload()
    expect(page.locator(".runs mark").first).to_have_text("cat august.txt")
    page.keyboard.press("j")
    expect(names(page)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#pane mark").first).to_have_text("cat august.txt")


def test_a_damaged_file_is_a_row_that_names_its_cause(visit, samples):
    Path("cassettes/cut.json").write_text('[{"role": "user", "content": "Go')
    page = visit()
    expect(page.locator("tr", has_text="cut.json")).to_contain_text(re.compile("cut short.*damaged", re.S))
    page.get_by_text("invoices-healthy.jsonl").click()
    shows_turn(page, 1)


def test_an_empty_folder_says_what_to_do_and_then_shows_a_new_run(visit):
    page = visit()
    expect(page.locator(".empty")).to_contain_text("replay record -- python agent.py")
    shutil.copytree(ROOT / "cassettes", "cassettes")
    expect(names(page)).to_have_count(7)


def test_keys_move_through_a_run_and_each_turn_has_an_address(visit, samples):
    page = visit(SPIRAL)
    assert [page.locator(f".overview .{lane} rect").count() for lane in ("bars", "failures", "loops")] == [6, 3, 3]
    page.keyboard.type("fjjj")
    shows_turn(page, 5)
    page.keyboard.press("k")
    shows_turn(page, 4)
    expect(page.locator("#timeline [aria-current] .number")).to_have_text("4")
    page.reload()
    expect(page.locator("#pane")).to_contain_text("temporarily unavailable")
    page.locator(".overview a").last.click()
    shows_turn(page, 6)
    page.go_back()
    shows_turn(page, 4)
    page.wait_for_load_state()  # keys work once the scripts have loaded
    page.keyboard.press("2")
    expect(page.locator("#pane")).to_contain_text("You look after a small firm's accounts.")


def test_repeats_are_folded_until_one_is_opened(visit):
    page = visit("run?path=loop.json", message_list([[("read", {}, "busy")]] * 9 + ["Done."], "loop.json"))
    expect(page.locator("#timeline .folded")).to_contain_text("8 turns repeat the above")
    assert page.locator("#timeline .line").count() == 3
    page.locator("#timeline .folded").click()
    expect(page.locator("#timeline .unfolded .line")).to_have_count(8)


def test_a_search_goes_from_match_to_match_in_a_long_run(visit):
    pages = [[("read", {"page": n}, f"a Needle in {n}" if n in (7, 900) else f"page {n}")] for n in range(1, 1001)]
    page = visit("run?path=long.json", message_list(pages, "long.json"))
    assert page.locator("#timeline .line").count() < 250
    page.get_by_label("Search this run").fill("needle")
    expect(page.locator("[data-match] .number")).to_have_text(["7", "900"])
    command = page.locator("#timeline .command code").inner_text()
    assert [match["turn"] for match in as_json(shlex.split(command)[1:])["matches"]] == [7, 900]
    page.keyboard.press("Enter")
    page.keyboard.press("n")
    shows_turn(page, 900)
    expect(page.locator("#pane mark")).to_have_text("Needle")
    page.get_by_label("Search this run").fill("")
    expect(page.locator("#timeline [aria-current]:not([data-match])")).to_be_in_viewport()


def test_a_turn_shows_its_thinking_and_images(visit, samples):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    reply = [
        {"type": "thinking", "thinking": "Look first."},
        {"type": "tool_use", "id": "a", "name": "look", "input": {}},
    ]
    said = ["Go.", reply, [{"type": "tool_result", "tool_use_id": "a", "content": [image]}], "Seen."]
    messages = [{"role": ("user", "assistant")[at % 2], "content": content} for at, content in enumerate(said)]
    Path("cassettes/look.json").write_text(json.dumps(messages))
    page = visit("run?path=cassettes/look.json")
    expect(page.locator("#pane")).to_contain_text("Look first.")
    expect(page.locator("#pane img")).to_have_js_property("naturalWidth", 1)


def test_a_turn_shows_the_files_that_it_changed(visit, samples):
    turn = as_json("show cassettes/perfectionist.jsonl --file greet.py")["changes"][0]["turn"]
    page = visit(f"run?path=cassettes/perfectionist.jsonl&turn={turn}")
    expect(page.locator("#pane")).to_contain_text(re.compile(r"Files changed\s+greet.py"))


@needs_data
def test_subagents_stand_apart(visit):
    [log] = DATA.glob("logs/claude-code-viewer/fe5e1c67*.jsonl")
    page = visit(f"run?path={log}", [log.parent])
    expect(page.locator("#timeline .apart .said").first).to_contain_text("a subagent")


def test_recorded_text_stays_text(visit):
    name = message_list(
        [[(HOSTILE, {HOSTILE: f"</textarea>{HOSTILE}"}, f"</textarea>{HOSTILE}")], HOSTILE], "<img>&.json"
    )
    page = visit("", [name])
    names(page).click()
    address = page.url
    for tab in ("turn", "sent", "guards", "change"):
        page.goto(f"{address}&tab={tab}&guard=max-turns=1&find=script")
        expect(page.locator("#timeline")).to_contain_text("script>")
        assert page.locator("body img, body script").count() == 0
    assert page.title() == "<img>&.json · replay"


def test_guards_show_at_once_where_they_would_act(visit, samples):
    page = visit(f"{SPIRAL}&tab=guards")
    page.get_by_label("repeat", exact=True).check()
    expect(page.locator("#tried")).to_contain_text("repeat never acts")
    page.get_by_label("repeat limit").fill("1")
    expect(page.locator("#tried")).to_contain_text("repeat=1 first acts at turn 3")
    expect(page.locator("#timeline")).to_contain_text("repeat=1 would refuse")
    command = page.locator("#tried .command code").inner_text()
    assert len(as_json(shlex.split(command)[1:])["actions"]) == page.locator(".overview .actions rect").count() == 2
    page.get_by_label("repeat limit").fill("many")
    expect(page.locator("#tried")).to_contain_text("cannot be made")


def test_a_guard_is_measured_on_the_runs_that_the_list_was_left_with(visit, samples):
    page = visit("./?find=invoices-rule")
    expect(page.locator("#rows [role=status]")).to_contain_text(re.compile(r"^2 of \d+ runs[^.]*\.\s*$"))
    page.get_by_text("invoices-rule-in-prompt.jsonl").click()
    page.locator("#tab-guards").click()
    page.get_by_label("max-turns", exact=True).check()
    page.get_by_label("max-turns limit").fill("2")
    page.locator("[name=scope]").select_option("list")
    expect(page.locator(".proposal .command code")).to_have_text(
        "replay fork cassettes/invoices-rule-in-loop.jsonl --also cassettes/invoices-rule-in-prompt.jsonl "
        "--samples 5 --control --guard max-turns=2"
    )


def test_any_two_runs_are_compared(visit, samples):
    page = visit(SPIRAL)
    page.get_by_text("Compare…").click()
    page.get_by_text("invoices-healthy.jsonl").click()
    expect(page.locator(".comparison")).to_contain_text("First difference at turn 2")
    page.locator("#b-turn-2 a").click()
    expect(page.locator("h1")).to_have_text("cassettes/invoices-healthy.jsonl")
    shows_turn(page, 2)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_screen_fits_half_a_laptop(visit, samples, scheme):
    page = visit("", "-- python agent.py", viewport={"width": 640, "height": 800}, color_scheme=scheme)
    compared = "compare?a=cassettes/invoices-spiral.jsonl&b=cassettes/perfectionist.jsonl"
    for address in ("./", "record", compared, *(f"{SPIRAL}&turn=2&tab={tab}" for tab in ("turn", "guards", "change"))):
        page.goto(address)
        expect(page.locator(".command, .callout").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 640, address
    red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red > 128) == (scheme == "light")


def test_an_edited_call_is_forked_once_and_sits_under_its_parent(visit, example, model):
    example("invoices")
    replay("record -o cassettes/run.jsonl --hook run_tool -- python agent.py")
    page, calls_before = visit("run?path=cassettes/run.jsonl&turn=2&tab=change", AGENT), len(model.seen)
    page.get_by_label("Arguments of call 2").fill("{")
    expect(page.locator(".proposal")).to_contain_text("the arguments are not JSON")
    page.get_by_label("Arguments of call 2").fill('{"path": "northwind.txt"}')
    page.get_by_label("Add to the system prompt").fill("Be brief.")
    expect(page.locator(".proposal")).to_contain_text(re.compile(r"at most \$1.00.*--set-args.*Be brief", re.S))
    assert len(model.seen) == calls_before
    press(page, "Start the fork")
    assert recorded_calls(page)[2]["args"] == {"path": "northwind.txt"}
    assert model.seen[-1].body["system"].endswith("Be brief.")
    expect(page.get_by_role("link", name="Parent", exact=True)).to_be_visible()
    page.keyboard.press("u")
    expect(page.locator(".runs .depth-1")).to_contain_text("from turn 3")


def test_an_experiment_runs_beside_its_control(visit, doomed_claim):
    page = visit("run?path=cassettes/run.jsonl&turn=3&tab=change", AGENT)
    page.get_by_label("Result of call 1").fill("1 EUR = 1.10 USD")
    page.get_by_label("forks", exact=True).fill("3")
    page.get_by_label("beside a control").check()
    expect(page.locator(".proposal")).to_contain_text("6 forks can cost at most")
    press(page, "Start the experiment")
    expect(page.locator("#progress")).to_contain_text("The change helped")
    assert page.locator("#progress .line .tag").all_inner_texts() == ["good", "bad"] * 3
    expect(page.locator("#progress")).to_contain_text("the samples had the edit --set-result 3.1, and the control did")


def test_a_bisect_narrows_to_the_turn(visit, doomed_claim):
    page = visit("run?path=cassettes/run.jsonl&tab=bisect", ["--check", "! grep -q '1 EUR = 1.04' $REPLAY_CASSETTE"])
    expect(page.locator(".proposal")).to_contain_text("Up to 60 forks can cost at most")
    press(page, "Start the bisect")
    expect(page.locator("#progress")).to_contain_text("Turn 3 doomed the run")
    page.get_by_text("Change turn 3").click()
    expect(page.get_by_label("Arguments of call 1")).to_have_value('{"path": "rates-2026.txt"}')
    page.get_by_label("Result of call 1").fill("1 EUR = 1.10 USD")
    expect(page.locator(".proposal")).to_contain_text(re.compile(r"--set-args.*rates-2026.*--samples 10 --control"))


def test_a_run_that_another_process_records_grows(visit, example, model):
    example("invoices")
    may_answer = threading.Semaphore(2)
    model.brain = lambda seen: may_answer.acquire(timeout=60) and decide(seen.body)
    with subprocess.Popen([sys.executable, "-m", "replay", "record", "--", "python", "agent.py"]):
        page = visit()
        page.locator("tr", has_text="running").locator("a").click()
        shows_turn(page, 2)
        may_answer.release(4)
        expect(page.locator("#head")).to_contain_text("6 turns")


def test_at_a_pause_calls_are_allowed_refused_and_edited(visit, example, model):
    example("invoices")
    page = visit("record", AGENT)
    page.get_by_label("tools").fill("read_file")
    press(page, "Start the recording")
    paused(page, 2, "it calls read_file")
    expect(page.locator(".paused-call .call")).to_contain_text(["contoso.txt", "fabrikam.txt", "northwind.txt"])
    first, second, _ = page.locator(".paused-call").all()
    first.get_by_label("refuse").check()
    first.get_by_label("What to tell the model").fill("Leave that one.")
    second.get_by_label("edit").check()
    second.get_by_label("Arguments").fill('{"path": "northwind.txt"}')
    press(page, "Step")
    paused(page, 2, "read_file")
    page.get_by_label("Result", exact=True).last.fill("Paid in full.")
    page.get_by_text("Breakpoints").click()
    page.get_by_label("tools").fill("")
    press(page, "Set")
    press(page, "Continue")
    calls = recorded_calls(page)[1:4]
    assert [call["refused"] for call in calls] == [True, False, False]
    assert (calls[1]["args"], calls[2]["result"]) == ({"path": "northwind.txt"}, "Paid in full.")
    assert "Leave that one." in model.seen[2].results[1]


def test_it_pauses_at_a_failure_and_at_a_guard_and_goes_back(visit, example, model):
    example("invoices")
    page = visit("record", AGENT)
    for label in ("a failure", "a guard's action", "no-retry"):
        page.get_by_label(label, exact=True).check()
    press(page, "Start the recording")
    paused(page, 2, "read_file failed")
    page.keyboard.press("c")
    paused(page, 3, "no-retry refuses a call")
    page.get_by_text("Go back", exact=True).click()
    page.get_by_label("Turn to go back to").fill("2")
    expect(page.locator(".proposal")).to_contain_text("--at 2")
    press(page, "Start the fork")
    paused(page, 2, "it has a breakpoint")
    expect(page.locator("#head")).to_contain_text("Forked from")
    assert len(model.seen) == 3 + 1


def test_a_retry_joins_the_pause_and_costs_nothing(visit, example, model):
    example("invoices")
    edit("agent.py", "anthropic.Anthropic()", "anthropic.Anthropic(timeout=1, max_retries=50)")
    edit("agent.py", "import json", "import json, logging; logging.basicConfig(filename='../sdk.log', level='INFO')")
    page = visit("record", AGENT)
    page.get_by_label("turns", exact=True).fill("2")
    press(page, "Start the recording")
    paused(page, 2, "it has a breakpoint")
    for _ in range(600):
        if Path("../sdk.log").read_text().count("Retrying") > 1:
            break
        page.wait_for_timeout(100)
    press(page, "Continue")
    assert len(recorded_calls(page)) == 7
    assert (Path("../sdk.log").read_text().count("Retrying") > 1, len(model.seen)) == (True, 6)


def test_a_run_that_goes_on_is_paused_and_stopped_from_the_page(visit, model):
    may_answer = threading.Semaphore(1)
    model.brain = lambda seen: may_answer.acquire(timeout=60) and endless(seen)
    page = visit("record", f"-- python {BARE_AGENT}")
    press(page, "Start the recording")
    shows_turn(page, 1)
    with page.expect_response(lambda response: "/pause" in response.url):
        press(page, "Pause")
    may_answer.release(2)
    expect(page.locator("#debugger [role=status]")).to_contain_text("Paused at turn")
    press(page, "Stop")
    expect(page.locator("#debugger")).to_contain_text("Stopped")
    (kept,) = Path("cassettes").iterdir()
    assert len(as_json(f"show {kept}")["turns"]) == len(model.seen) <= 2
