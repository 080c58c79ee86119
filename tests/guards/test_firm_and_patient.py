"""`spiral` is firm with failures and repeated deeds, and patient with repeats that succeed, whatever their words."""

import json
import uuid
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.guards.spiral import Spiral

from harness import as_json, message_list

WORDS = ["alder", "birch", "cedar", "damson", "elm", "fir", "gorse", "hazel", "ivy", "juniper", "larch", "maple"]
ORDER = {"sku": "A-1", "quantity": 2}
ID_SHAPES = {
    "serial": lambda n: str(4711 + n),
    "prefixed": lambda n: f"OPS-{8 + n}",
    "uuid": lambda n: str(uuid.uuid5(uuid.NAMESPACE_DNS, str(n))),
    "hex": lambda n: uuid.uuid5(uuid.NAMESPACE_DNS, str(n)).hex[:12],
    "letters": lambda n: f"ord_xK{WORDS[n]}Pz",
    "long": lambda n: str(98_765_432 - 7919 * n),
}
IDS = st.sampled_from(list(ID_SHAPES)).map(ID_SHAPES.get)
RECEIPTS = st.sampled_from(
    [
        '{"id": "@", "status": "pending"}',
        '{"ok": true, "url": "https://shop.example/o/@"}',
        "Bestellung @ wurde angelegt.",
        "注文@を受け付けました",
        "<result><ref>@</ref></result>",
    ]
)
LABELS = st.text(st.characters(categories=["L"]), min_size=1, max_size=12)


def verdicts(calls):
    """What the guard says before each call, when each turn makes one. A call is a name, arguments and a result."""
    guard, said = Spiral(), []
    for turn, (name, args, result) in enumerate(calls, 1):
        call = replay.ToolCall(name, args, turn=turn)
        guard.after_turn(replay.Turn(turn, calls=(call,)))
        said.append(guard.before_call(call))
        if said[-1] is None:
            guard.after_call(replace(call, result=result, failed=result.startswith("Error")))
    return said


def first_refusal(calls):
    return next((turn for turn, verdict in enumerate(verdicts(calls), 1) if verdict), None)


@given(LABELS, st.sampled_from([": ", "=", " #", " ", ""]), st.lists(st.integers(0, 10**7), min_size=4, max_size=4))
def test_a_failing_call_is_refused_the_third_time_whatever_label_its_numbers_carry(label, glue, numbers):
    calls = [("run", {"command": "make"}, f"Error: no rule\n{label}{glue}{n}") for n in numbers]
    assert first_refusal(calls) == 3
    assert verdicts(calls)[2].dead_end


@given(st.sampled_from(["scroll", "press_key", "abfragen", "read", "send"]), st.text("äöü完成да. ", min_size=1))
def test_a_repeat_that_succeeds_is_refused_at_the_ninth_equal_call(tool, answer):
    assert first_refusal([(tool, {"what": "it"}, answer)] * 12) == 9


@given(st.integers(1, 7))
def test_a_cycle_that_succeeds_is_refused_after_seven_stale_results(length):
    assert first_refusal([(word, {}, "ok") for word in WORDS[:length]] * 10) == length + 8


@given(st.sampled_from(["running", '{"state": "QUEUED"}', "Not finished yet."]), st.integers(1, 62))
def test_recognised_waiting_keeps_its_sixty(answer, times):
    assert first_refusal([("job", {"id": 1}, answer)] * times) is None
    assert first_refusal([("job", {"id": 1}, answer)] * 70) == 63


DEEDS = st.sampled_from(
    [
        ("place_order", ORDER),
        ("crear_pedido", ORDER),
        ("mcp__jira__createIssue", {"summary": "Leak"}),
        ("notify", {"text": "The lift is broken."}),
        ("http", {"method": "POST", "url": "https://shop.example/orders"}),
        ("bash", {"command": "gh issue create --title 'Fix it by next week'"}),
    ]
)


@given(DEEDS, RECEIPTS, IDS, st.booleans())
def test_the_same_deed_is_refused_the_fourth_time_with_no_way_round(deed, receipt, new_id, reads_between):
    calls = []
    for n in range(6):
        calls += [(*deed, receipt.replace("@", new_id(n))), *[("read", {"n": n}, WORDS[n])] * reads_between]
    turn = first_refusal(calls)
    assert turn == (7 if reads_between else 4)
    assert not verdicts(calls)[turn - 1].dead_end


@given(DEEDS, RECEIPTS, IDS)
def test_a_deed_after_each_change_and_different_deeds_are_no_repeats(deed, receipt, new_id):
    name, args = deed
    after_edits, different = [], []
    for n, word in enumerate(WORDS):
        text = receipt.replace("@", new_id(n))
        after_edits += [("edit", {"new": word}, "ok"), (name, args, text)]
        different.append((name, args | {"for": word}, text))
    assert first_refusal(after_edits) is None
    assert first_refusal(different) is None


@given(st.sampled_from(["pop_message", "claimJob", "siguiente", "work"]), IDS, st.booleans())
def test_a_queue_is_no_repeat(tool, new_id, has_content):
    items = [{"id": new_id(n)} | ({"text": WORDS[n]} if has_content else {}) for n in range(12)]
    args = {"queue": "faults"} | ({"worker": "a"} if has_content else {})
    assert first_refusal([(tool, args, json.dumps(item)) for item in items]) is None


def form(n, handle, alert="Postcode is needed"):
    rows = ["heading Checkout", "textbox Postcode", f"alert {alert}", "button Pay"]
    return "\n".join(handle.format(10 * n + at, row) for at, row in enumerate(rows))


HANDLES = ["- {1} [ref=e{0}]", "[{0}]<{1}>", "uid=3_{0} {1}", "@e{0} {1}", '{{"node": "n-{0}", "text": "{1}"}}']


@pytest.mark.parametrize("handle", HANDLES)
def test_fresh_handles_do_not_hide_an_old_page(handle):
    assert first_refusal([("click", {"on": f"e{n}3"}, form(n + 1, handle)) for n in range(12)]) == 9
    assert first_refusal([("click", {"on": f"e{n}3"}, form(n + 1, handle, WORDS[n])) for n in range(12)]) is None
    assert first_refusal([("click", {"on": f"e{n}3"}, form(n + 1, handle, f"{n} left")) for n in range(12)]) is None
    laps = [[("view", {}, form(n, handle)), ("click", {"on": f"e{n}3"}, "ok")] for n in range(1, 9)]
    assert first_refusal([call for lap in laps for call in lap]) <= 13


def pages(rows, key="cursor"):
    cursor = ID_SHAPES["hex"]
    return [("rows", {key: cursor(n)}, json.dumps({"rows": rows(n), "next": cursor(n + 1)})) for n in range(12)]


STUCK = {
    "a fresh cursor with the same rows": (pages(lambda n: ["alder", "birch"]), 9),
    "a new page of a table": ([("list", {"page": n}, f"Page {n} of 2\nalder\nbirch") for n in range(2, 14)], 9),
    "a page in an address": ([("sh", {"command": f"curl 'h/a?page={n}'"}, "[1, 2]") for n in range(12)], 9),
    "a small ticket number": ([("create_ticket", {"title": "Leak"}, f"Made ticket {n}.") for n in range(6)], 4),
    "a message's id": ([("send", {"to": "a"}, f'{{"message_id": "m{n}"}}') for n in range(6)], 4),
    "a pull request": ([("create_pull_request", {"head": "a"}, f'{{"request": {n}}} 9:0{n}') for n in range(6)], 4),
    "a list that is only reworded": ([("plan", {"steps": [f"Do {w} it", "Test it"]}, "ok") for w in WORDS], 9),
    "two deeds by turns": ([(name, ORDER, f"#{n}") for n in range(6) for name in ("book", "pay")], 7),
    **{
        f"an error in {language}": ([("lookup", {"name": word}, text) for word in WORDS], 8)
        for language, text in {
            "German": "Fehler: Der Schlüssel fehlt.",
            "French": "Erreur d\u2019accès : clé absente.",
            "Russian": '{"ошибка": "нет ключа"}',
            "Japanese": "エラー\uff1aキーがありません",
            "Chinese": '{"msg": "查询失败\uff1a密钥未配置"}',
        }.items()
    },
}
HONEST = {
    "empty pages": pages(lambda n: []),
    "empty pages that quote a filter": [("scan", {"page": n}, '{"rows": [], "where": ["late"]}') for n in range(12)],
    "a backlog that falls": [("send_batch", {"size": 50}, f"batch b{n}x, {900 - 50 * n} left") for n in range(12)],
    "no errors, in Chinese": [("save", {"name": word}, '{"状态": "成功", "错误": "无"}') for word in WORDS],
    "firms that are not found": [
        ("lookup", {"name": f"{each * 4}有限公司"}, "未找到") for each in "甲乙丙丁戊己庚辛壬癸"
    ],
    "pages with new rows": pages(lambda n: [n]),
    "one page after another is handled": [("render", {"page": n}, f"Page {n} is done.") for n in range(12)],
    "records that are alike": [("get", {"id": n}, json.dumps({"id": n, "roles": ["user"]})) for n in range(12)],
    "batches of ids": [("receive", {}, json.dumps([{"id": 3 * n + at} for at in range(3)])) for n in range(12)],
    "a count that a deed raises": [("add_item", ORDER, f"The cart holds {2 * n}.") for n in range(1, 12)],
    "an amount that grows": [("migrate", {"table": "a", "size": 500}, f"{500 * n} moved") for n in range(1, 12)],
    "a place that moves": [("computer", {"action": "scroll", "by": 3}, f"y: {9000 + n}") for n in range(12)],
    "a request's id on each move": [("move", {"x": 1, "y": 0}, f"request_id: r{n}") for n in range(8)],
    "a mail every minute": [
        call for n in range(9) for call in [("send", {"to": "a"}, f"#{n}"), ("sleep", {"seconds": 60}, "ok")]
    ],
    "no errors, in German": [("save", {"name": word}, '{"fehler": null, "text": "Fehler: 0"}') for word in WORDS],
}


@pytest.mark.parametrize("case", STUCK)
def test_new_ids_and_other_languages_do_not_hide_a_loop(case):
    calls, turn = STUCK[case]
    assert first_refusal(calls) == turn
    assert len(as_json(["show", message_list([[call] for call in calls])])["spirals"]) == 1


@pytest.mark.parametrize("case", HONEST)
def test_new_ids_that_are_progress_are_left_alone(case):
    assert first_refusal(HONEST[case]) is None


def test_one_reply_does_not_get_the_same_deed_done_a_fourth_time():
    run = message_list([[("place_order", ORDER, f"#{n}") for n in range(5)]])
    assert [action.call for action in replay.actions(run, "spiral") if action.acts] == [3, 4]
