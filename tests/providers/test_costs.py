"""A cost holds all that was billed, or says that it is a floor."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

import replay
from replay.model import prices
from replay.model.prices import priced
from replay.model.turns import Setup

from harness import DATA, as_json, needs_data, report

WIRE = DATA / "wire"
PATHS = {"anthropic": "/v1/messages", "chat": "/v1/chat/completions", "responses": "/v1/responses"}
TOKENS = {"input_tokens": 1000, "output_tokens": 100}
CHAT_TOKENS = {"prompt_tokens": 1000, "completion_tokens": 100}
HAIKU = 0.0015  # TOKENS at $1 and $5 for a million


def one_call(api, model, usage, **fields):
    """Write a vcrpy cassette of one reply, and give its name."""
    said = {"role": "assistant", "content": "Hello."}
    reply = {
        "anthropic": {"content": [{"type": "text", "text": "Hello."}]},
        "chat": {"choices": [{"message": said}]},
        "responses": {"output": [said]},
    }[api] | {"model": model, "usage": usage, **fields}
    body = {"model": model, "input" if api == "responses" else "messages": [{"role": "user", "content": "Hi."}]}
    request = {"method": "POST", "uri": f"http://127.0.0.1:1{PATHS[api]}", "body": json.dumps(body)}
    response = {"status": {"code": 200}, "body": {"string": json.dumps(reply)}}
    Path("call.json").write_text(json.dumps({"interactions": [{"request": request, "response": response}]}))
    return "call.json"


def cost_of(path, *options):
    totals = as_json(["show", path, *options])["totals"]
    assert totals["cost_is_floor"] == bool(totals["cost_leaves_out"])
    if not options:
        assert replay.load(str(path)).cost == totals["cost"]
    return totals["cost"], totals["cost_leaves_out"]


def test_a_run_with_no_known_price_has_no_cost():
    assert replay.load(one_call("anthropic", "claude-haiku-4-5", TOKENS)).cost == pytest.approx(HAIKU)
    assert replay.load(one_call("anthropic", "my-own-model", TOKENS)).cost is None


@needs_data
@pytest.mark.parametrize(
    ("name", "dollars"),
    [
        ("test_anthropic_advisor_tool_redacted", 0.006624 + (2564 * 10 + 99 * 50) / 1e6),
        ("test_anthropic_advisor_tool_stream", 0.006272 + (2543 * 5 + 18 * 25) / 1e6),
        ("test_anthropic_model_web_search_tool_stream", (22397 * 3 + 637 * 15) / 1e6 + 2 * 0.01),
        ("test_openai_include_raw_annotations_non_streaming", (8530 * 1.75 + 98 * 14) / 1e6 + 0.01),
        ("test_chat_with_service_tier", 2 * (8 * 1.25 + 82 * 10) / 1e6),
        ("test_responses_with_service_tier", 2 * (8 * 1.25 + 15 * 10) / 1e6),
        ("test_openai_responses_streaming_usage", (53 * 1.25 + 469 * 10) / 2e6),
    ],
)
def test_real_replies_are_priced_whole(name, dollars):
    first = replay.load(next(WIRE.rglob(f"{name}.yaml"))).turns[0]
    assert prices.priced(first) == (pytest.approx(dollars), frozenset())


def test_reasoning_that_is_counted_apart_is_output():
    usage = CHAT_TOKENS | {"total_tokens": 2000, "completion_tokens_details": {"reasoning_tokens": 900}}
    path = one_call("chat", "grok-4", usage)
    assert replay.load(path).turns[0].usage == replay.Usage(1000, 1000)
    assert cost_of(path) == (pytest.approx(0.018), [])


def test_reasoning_inside_the_output_is_counted_once():
    usage = CHAT_TOKENS | {"total_tokens": 1100, "completion_tokens_details": {"reasoning_tokens": 90}}
    assert replay.load(one_call("chat", "gpt-5", usage)).turns[0].usage == replay.Usage(1000, 100)


@pytest.mark.parametrize("bill", [{"cost": 0.25}, {"cost": {"total_cost": 0.25}}, {"cost_in_usd_ticks": 25 * 10**8}])
def test_the_servers_own_bill_is_believed(bill):
    assert cost_of(one_call("chat", "no-such-model", CHAT_TOKENS | bill)) == (0.25, [])


@pytest.mark.parametrize("bill", [{"cost": "free"}, {"cost": -1}, {"cost": 0}, {"cost": 0.25, "is_byok": True}])
def test_a_bill_that_is_not_the_cost_is_passed_over(bill):
    assert cost_of(one_call("chat", "claude-haiku-4-5", CHAT_TOKENS | bill)) == (pytest.approx(HAIKU), [])


def test_only_a_search_is_charged_as_one():
    output = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page", "search")]
    path = one_call("responses", "gpt-5", TOKENS, output=[*output, {"type": "file_search_call"}])
    assert cost_of(path) == (pytest.approx(0.00225 + 2 * 0.01 + 0.0025), [])


@pytest.mark.parametrize(
    ("usage", "left_out"),
    [
        ({"service_tier": "priority"}, "the surcharge for service_tier=priority"),
        ({"inference_geo": "us"}, "the surcharge for inference_geo=us"),
        ({"iterations": [{"type": "advisor_message", "model": "no-such-model", **TOKENS}]}, "an advisor's tokens"),
        ({"iterations": [{"type": "fallback_message", **TOKENS}]}, "other models' attempts"),
        ({"server_tool_use": {"web_search_requests": "two"}}, "usage that cannot be read"),
    ],
)
def test_what_has_no_price_makes_a_floor(usage, left_out):
    assert cost_of(one_call("anthropic", "claude-haiku-4-5", TOKENS | usage)) == (pytest.approx(HAIKU), [left_out])


def test_audio_with_no_listed_rate_makes_a_floor():
    usage = CHAT_TOKENS | {"completion_tokens_details": {"audio_tokens": 80}}
    assert cost_of(one_call("chat", "gpt-4o", usage)) == (pytest.approx(0.0035), ["the audio rate"])


def test_a_users_price_is_for_the_tokens_and_the_rest_is_added():
    advisor = {"type": "advisor_message", "model": "claude-haiku-4-5", **TOKENS}
    usage = TOKENS | {"server_tool_use": {"web_search_requests": 1}, "iterations": [advisor]}
    path = one_call("anthropic", "claude-sonnet-4-5", usage)
    assert cost_of(path, "--price", "10/0") == (pytest.approx(0.01 + 0.01 + HAIKU), [])
    assert replay.load(path).turns[0].all_tokens == 2200


def test_a_floor_is_called_one_wherever_it_is_shown():
    path = one_call("responses", "gpt-5", TOKENS, output=[{"type": "code_interpreter_call", "code": "1"}])
    sentence = "Cost: at least $0.0022. Not priced: code execution."
    assert sentence in report(["show", path]).stdout
    report(["show", path, "--html", "run.html"])
    assert sentence in Path("run.html").read_text()
    assert report(["diff", path, path]).stdout.count("at least $0.0022") == 2


def test_searches_in_a_claude_code_log_are_priced():
    usage = TOKENS | {"server_tool_use": {"web_search_requests": 3}}
    message = {"role": "assistant", "model": "claude-haiku-4-5", "content": "Hello.", "usage": usage}
    Path("log.jsonl").write_text(json.dumps({"type": "assistant", "message": message}))
    assert cost_of("log.jsonl") == (pytest.approx(HAIKU + 0.03), [])


@pytest.mark.parametrize("api", PATHS)
def test_zero_tokens_are_unknown_and_not_free(api):
    path = one_call(api, "gpt-5", dict.fromkeys(CHAT_TOKENS if api == "chat" else TOKENS, 0))
    assert replay.load(path).turns[0].usage is None
    assert cost_of(path) == (None, [])


def test_zero_tokens_in_a_log_are_unknown():
    step = {"source": "agent", "message": "Hello.", "metrics": {"prompt_tokens": 0, "completion_tokens": 0}}
    Path("log.json").write_text(json.dumps({"agent": {"model_name": "gpt-5"}, "steps": [step]}))
    assert replay.load("log.json").turns[0].usage is None


@pytest.mark.parametrize("model", ["deepseek-r1", "deepseek-v4-pro"])
def test_a_price_that_changes_with_the_time_of_day_is_the_peak_rate(model):
    import genai_prices

    hours = (datetime.now(UTC).replace(hour=hour) for hour in range(24))
    usage = genai_prices.Usage(input_tokens=1_000_000)
    rates = {genai_prices.calc_price(usage, model, genai_request_timestamp=hour).total_price for hour in hours}
    assert len(rates) > 1
    assert prices.cost(model, replay.Usage(1_000_000, 0)) == float(max(rates))


def test_text_with_no_output_tokens_makes_a_floor():
    path = one_call("anthropic", "claude-haiku-4-5", TOKENS | {"output_tokens": 0})
    assert cost_of(path) == (pytest.approx(0.001), ["tokens that were not reported"])


@pytest.mark.parametrize(
    ("asked", "answered", "dollars"),
    [
        ("deepseek-r1", "deepseek-r1", 0.55),
        ("deepseek/deepseek-r1:nitro", "deepseek/deepseek-r1:nitro", 0.55),
        ("deepseek/deepseek-r1:free", "deepseek/deepseek-r1:free", 0),
        ("deepseek/deepseek-r1:free", "deepseek/deepseek-r1", 0),
        ("deepseek-r1:8b", "deepseek-r1:8b", None),
        ("deepseek-r1:latest", "deepseek-r1", None),
        ("ollama_chat/deepseek-r1", "deepseek-r1", None),
        ("DeepSeek-R1-Distill-Qwen-1.5B", "DeepSeek-R1-Distill-Qwen-1.5B", None),
        ("deepseek-r1-0528-qwen3-8b", "deepseek-r1-0528-qwen3-8b", None),
        ("unsloth/DeepSeek-R1-GGUF", "unsloth/DeepSeek-R1-GGUF", None),
        ("ft:gpt-4o:acme::x1", "ft:gpt-4o:acme::x1", None),
        ("gpt-oss-20b", "gpt-oss-20b", 0.029),
    ],
)
def test_a_model_gets_no_price_of_another_whose_name_it_begins_with(asked, answered, dollars):
    turn = replay.Turn(1, usage=replay.Usage(1_000_000, 0), model=answered, setup=Setup(asked))
    cost = priced(turn)
    assert (cost and cost.dollars) == (dollars and pytest.approx(dollars))
