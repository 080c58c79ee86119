"""Bedrock through every command, with boto3 and Anthropic's SDK, against a mock that checks each signature."""

import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import anthropic
import openai
import pytest
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError, EventStreamError

import replay
from replay.apis.providers import PROVIDERS
from replay.errors import BudgetSpent, Diverged, GuardError, Stopped, UpstreamError
from replay.model.prices import priced

import bedrock_agent
import harness
import talk
from bedrock_agent import CLAUDE, CONVERSE, MESSAGES, claude, converse, kept, mantle, runtime
from fake_bedrock import ACCESS_KEY, BEARER, SECRET_KEY, SESSION_TOKEN, Model, frame
from harness import as_json, report
from scripted_model import call, say, serving
from sessions import as_if_sandboxed
from talk import both_ways, endless, retrying, script, stubborn

KEYS = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY, "AWS_SESSION_TOKEN": SESSION_TOKEN}
IN_CODE = {name.lower(): value for name, value in KEYS.items()}
GO = [{"role": "user", "content": [{"text": "Go."}]}]
pytestmark = pytest.mark.filterwarnings("ignore:The recording has no workspace")
each_api = pytest.mark.parametrize("agent", [converse, claude])
each_client = pytest.mark.parametrize("agent", [converse, claude, mantle])


@pytest.fixture
def bedrock(monkeypatch, tmp_path):
    for name, value in (KEYS | {"AWS_EC2_METADATA_DISABLED": "true", "HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    server = Model()
    with serving(server), bedrock_agent.CLIENTS:
        yield server


def forget_keys(monkeypatch):
    for name in KEYS:
        monkeypatch.delenv(name)


def assert_no_credentials(path):
    text = Path(path).read_text()
    assert not [each for each in (*KEYS.values(), BEARER, "Signature=") if each in text]


def results_of(run):
    return [(each.args["path"], each.result) for each in run.calls]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["converse", "claude"])
def test_an_agent_with_its_address_in_code_is_recorded_stopped_and_played(bedrock, internet, monkeypatch, agent):
    bedrock.brain = stubborn
    command = f"-- python {bedrock_agent.__file__} {agent} {internet.serve(bedrock)} stream"
    recorded = harness.replay(f"record -o run.jsonl --guard max-turns=3 {command}", 3)
    assert "max-turns=3 stopped this run" in recorded.stdout
    assert_no_credentials("run.jsonl")
    forget_keys(monkeypatch)
    assert harness.replay(f"play run.jsonl --tools live {command}").stdout.startswith(recorded.stdout.split("\n")[0])
    assert len(bedrock.seen) == 3


@both_ways
@each_client
def test_a_run_is_recorded_with_the_agents_own_signature_and_played(bedrock, monkeypatch, agent, stream):
    bedrock.brain = script("a bad", "c")
    monkeypatch.setattr("replay.runner.aws_signing.Signer.signed", None)
    with replay.record("run.jsonl"):
        got = agent(bedrock.url, stream)
    run = replay.load("run.jsonl")
    assert results_of(run) == [("a", "the text of a"), ("bad", "ERROR: try again"), ("c", "the text of c")]
    assert [(turn.conversation, turn.prompt) for turn in run.turns] == [(1, "Go."), (1, None), (1, None)]
    first = run.turns[0]
    assert (first.setup.model, first.setup.system, list(first.setup.tools)) == (CLAUDE, "Be brief.", ["read"])
    assert priced(first).dollars == pytest.approx(
        (3.3 * first.usage.input_tokens + 16.5 * first.usage.output_tokens) / 1e6
    )
    assert_no_credentials("run.jsonl")
    forget_keys(monkeypatch)
    with replay.play("run.jsonl", tools="live"):
        assert agent("https://elsewhere.test", stream) == got
    assert len(bedrock.seen) == 3


@both_ways
@each_client
def test_a_refused_turn_is_hidden_and_what_follows_is_signed_again(bedrock, agent, stream):
    bedrock.brain = retrying
    with replay.record("run.jsonl", guards="no-retry"):
        got = agent(bedrock.url, stream)
    assert got == [("Reading. ", ["bad"]), ("Reading. " * (1 + stream), ["other"]), ("Done.", [])]
    assert ["refused" in result for result in bedrock.seen[-1].results] == [False, True, False]
    assert_no_credentials("run.jsonl")
    with replay.play("run.jsonl", tools="live"):
        assert agent(bedrock.url, stream) == got


@both_ways
@each_api
def test_some_of_a_replys_calls_are_refused(bedrock, agent, stream):
    bedrock.brain = script("bad", "bad a bad b")
    with replay.record("run.jsonl", guards="no-retry"):
        assert agent(bedrock.url, stream)[1] == ("Reading. ", ["a", "b"])
    assert ["refused" in result for result in bedrock.seen[-1].results[1:]] == [True, False, True, False]


def test_openais_client_is_signed_again_too(bedrock, monkeypatch):
    bedrock.brain = retrying

    def run():
        keys = {name.lower(): os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        client = openai.BedrockOpenAI(base_url=f"{bedrock.url}/openai/v1", aws_region="eu-west-1", **keys)
        return [text for text, _ in talk.agent(api="chat", client=kept(client))]

    with replay.record("run.jsonl", guards="no-retry"):
        got = run()
    assert any("refused" in result for result in bedrock.seen[-1].results)
    forget_keys(monkeypatch)
    with replay.play("run.jsonl", tools="live"):
        assert run() == got


@each_api
def test_a_bearer_token_needs_no_signature(bedrock, internet, monkeypatch, agent):
    bedrock.brain, bedrock.url = retrying, internet.serve(bedrock)
    forget_keys(monkeypatch)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", BEARER)
    with replay.record("run.jsonl", guards="no-retry"):
        got = agent(bedrock.url)
    assert {seen.headers["authorization"] for seen in bedrock.seen} == {f"Bearer {BEARER}"}
    assert_no_credentials("run.jsonl")
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    with replay.play("run.jsonl", tools="live"):
        assert os.environ["AWS_BEARER_TOKEN_BEDROCK"]
        assert agent(bedrock.url) == got


@pytest.mark.parametrize("lacking", ["needs botocore", "no AWS credentials"])
def test_a_run_that_could_not_be_signed_ends_before_money_is_spent(bedrock, monkeypatch, lacking):
    bedrock.brain = script("a")
    forget_keys(monkeypatch)
    with replay.record("plain.jsonl", guards="max-turns=5"):  # which changes no request
        converse(None, client=runtime(bedrock.url, **IN_CODE))
    with pytest.raises(UpstreamError, match=lacking), replay.record("run.jsonl", guards="no-retry"):  # noqa: PT012
        client = runtime(bedrock.url, **IN_CODE)
        if "botocore" in lacking:
            monkeypatch.setitem(sys.modules, "botocore.session", None)
        converse(None, client=client)
    assert len(bedrock.seen) == 2


def test_keys_in_the_projects_env_file_sign_if_they_are_the_agents(bedrock, monkeypatch):
    bedrock.brain = retrying
    forget_keys(monkeypatch)
    Path(".env").write_text("".join(f"{name}={value}\n" for name, value in KEYS.items()))
    with replay.record("run.jsonl", guards="no-retry"):
        assert converse(None, client=runtime(bedrock.url, **IN_CODE))[-1] == ("Done.", [])


def test_a_request_that_the_agent_did_not_sign_is_not_signed(bedrock):
    client = runtime(bedrock.url, config=Config(signature_version=UNSIGNED))
    with suppress(replay.ReplayError), replay.record("run.jsonl", budget=1, upstream=bedrock.url):
        client = runtime(bedrock.url, config=client.meta.config)
        with pytest.raises(ClientError, match=r"KeyError\('authorization'\)"):
            converse(None, client=client)


def test_a_client_that_is_given_is_recorded(bedrock):
    bedrock.brain, client = retrying, kept(anthropic.AnthropicBedrock(base_url=bedrock.url, aws_region="eu-west-1"))
    with replay.record("run.jsonl", client=client, guards="no-retry"):
        claude(None, client=client)
    assert len(replay.load("run.jsonl").turns) == 4


@each_api
def test_upstream_gets_a_signature_of_its_own(bedrock, agent):
    bedrock.brain = script("a")
    with replay.record("run.jsonl", upstream=bedrock.url):
        assert agent("https://elsewhere.test")[-1] == ("Done.", [])


@both_ways
@each_api
def test_a_fork_changes_the_model_the_prompt_and_a_turn(bedrock, agent, stream):
    bedrock.brain, other = script("a", "b"), "arn:aws:bedrock:eu-west-1:1:application-inference-profile/a1"
    with replay.record("run.jsonl"):
        agent(bedrock.url, stream)
    edits = {"set_args": {1: {"path": "z"}}, "set_result": {1: "Gone."}, "say": {2: "Hurry."}}
    with replay.fork("run.jsonl", output="fork.jsonl", tools="live", model=other, append_system="Care.", **edits):
        assert agent(bedrock.url, stream)[0] == ("Reading. ", ["z"])
    seen = bedrock.seen[-1]
    assert (seen.model, seen.streamed, seen.steps[0]) == (other, stream, ("read", {"path": "z"}, "Gone."))
    assert (seen.prompts, seen.system.endswith("Care.")) == (["Go.", "Hurry."], True)
    assert "Gone." in report("diff run.jsonl fork.jsonl", None).stdout + report("show fork.jsonl").stdout


@each_api
def test_a_fork_skips_the_tools_of_the_early_turns(bedrock, agent):
    bedrock.brain = script("a", "b", "c")
    with replay.record("run.jsonl"):
        agent(bedrock.url)
    with replay.fork("run.jsonl", output="fork.jsonl", at=3, tools="skip"):
        assert agent(bedrock.url) == [("Reading. ", ["c"]), ("Done.", [])]
    assert bedrock.seen[-1].results == [f"the text of {path}" for path in "abc"]


@both_ways
@each_client
def test_the_built_in_agent_calls_the_regions_host(bedrock, internet, monkeypatch, agent, stream):
    bedrock.brain = script("a", "b")
    url = internet.serve(bedrock, "eu-west-1.aws.test")
    monkeypatch.setattr(PROVIDERS["bedrock"], "regional_url", "https://{region}.aws.test")
    monkeypatch.setattr(PROVIDERS["bedrock-mantle"], "regional_url", "https://{region}.aws.test/anthropic")
    with replay.record("run.jsonl"):
        agent(url, stream)
    fork = "fork run.jsonl -o fork.jsonl --at 2 --append-system Care."
    assert "--upstream" in harness.refusal(fork)  # it takes no address from the cassette
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert as_json(fork)["turns"] == 3
    assert [seen.system.endswith("Care.") for seen in bedrock.seen[3:]] == [True, True]
    assert_no_credentials("fork.jsonl")


@each_api
def test_a_beta_that_a_changed_history_needs_goes_in_the_body(bedrock, agent):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}
    bedrock.brain = lambda seen: [thought, say("Done.") if seen.steps else call("read", path="a")]
    thinking = {"thinking": {"type": "adaptive"}}
    settings = {"additionalModelRequestFields": thinking} if agent is converse else thinking
    with replay.record("run.jsonl"):
        agent(bedrock.url, **settings)
    with replay.fork("run.jsonl", output="fork.jsonl", at=2, tools="live", append_system="Care."):
        agent(bedrock.url, **settings)
    body = bedrock.seen[-1].body
    own = body.get("additionalModelRequestFields", body)
    assert own["anthropic_beta"] == ["thinking-binding-controls-2026-08-01"]
    assert "block_binding" in own["thinking"]


@both_ways
@each_api
def test_a_summary_is_asked_for_without_streaming(bedrock, agent, stream):
    bedrock.brain = lambda seen: [say("A summary.")] if "tool" not in " ".join(seen.body) else endless(seen)
    with pytest.raises(Stopped), replay.record("run.jsonl", guards=["curate=1,step=1,summarise=true", "max-turns=5"]):
        agent(bedrock.url, stream)
    summaries = [seen for seen in bedrock.seen if "tool" not in " ".join(seen.body)]
    assert summaries
    assert not any(seen.streamed for seen in summaries)


@both_ways
def test_a_budget_gives_converse_an_output_limit_and_holds(bedrock, stream):
    bedrock.brain = endless
    with pytest.raises(BudgetSpent), replay.record("run.jsonl", budget=0.025):
        converse(bedrock.url, stream)
    assert all(seen.body["inferenceConfig"]["maxTokens"] for seen in bedrock.seen)
    assert 0.005 < sum(priced(turn).dollars for turn in replay.load("run.jsonl").turns) <= 0.025


def test_another_model_diverges(bedrock):
    bedrock.brain = script()
    with replay.record("run.jsonl"):
        converse(bedrock.url)
    with pytest.raises(Diverged, match="model"), replay.play("run.jsonl"):
        converse(bedrock.url, modelId="us.amazon.nova-pro-v1:0")


def test_a_stream_arrives_piece_by_piece_through_tls(bedrock, internet):
    has_text, waited = threading.Event(), []

    def slowly(handler):
        frames = handler.forms([say("Some text."), call("read", path="a")])[1]
        handler.send_frames(frames, lambda sent: sent is frames[1] and waited.append(has_text.wait(10)))

    bedrock.brain, url = lambda seen: slowly, internet.serve(bedrock)
    with replay.record("run.jsonl", guards="no-retry"):
        for event in runtime(url).converse_stream(**CONVERSE, messages=GO)["stream"]:
            if "contentBlockDelta" in event:
                has_text.set()
    assert waited == [True]


@pytest.mark.parametrize("guards", [(), "no-retry"], ids=["bare", "guarded"])
@pytest.mark.parametrize(("agent", "raised"), [(converse, EventStreamError), (claude, anthropic.APIError)])
@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (frame("throttlingException", {"message": "Slow down."}, "exception"), "(?=.*throttlingException).*Slow down"),
        (frame("metadata", {})[:-1] + b"?", "frame 3 of Bedrock's stream is damaged"),
    ],
    ids=["exception", "damage"],
)
def test_a_stream_that_fails_does_so_in_a_play_too(bedrock, guards, agent, raised, ending, message):
    bedrock.brain = lambda seen: lambda handler: handler.send_frames([*handler.forms([say("Hi.")])[1][:2], ending])
    for session in (lambda: replay.record("run.jsonl", guards=guards), lambda: replay.play("run.jsonl")):
        with session(), pytest.raises(raised, match=message):
            agent(bedrock.url, stream=True)


def test_boto3s_retry_after_throttling_is_recorded_and_played(bedrock, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    throttle = lambda handler: handler.refuse(429, "ThrottlingException", "Slow down.")  # noqa: E731
    bedrock.brain = lambda seen: throttle if len(bedrock.seen) == 1 else [say("Done.")]
    with replay.record("run.jsonl"):
        converse(bedrock.url)
    assert [line.get("retry", False) for line in harness.lines_of("run.jsonl") if "response" in line] == [False, True]
    with replay.play("run.jsonl"):
        assert converse(bedrock.url) == [("Done.", [])]
    assert len(bedrock.seen) == 2


def test_boto3_reads_a_stop_in_a_stream_of_claudes(bedrock):
    body = json.dumps(
        MESSAGES | {"anthropic_version": "bedrock-2023-05-31", "messages": [{"role": "user", "content": "Go."}]}
    )
    with pytest.raises(BudgetSpent), replay.record("run.jsonl", budget=0.00001):
        events = list(runtime(bedrock.url).invoke_model_with_response_stream(modelId=CLAUDE, body=body)["body"])
    assert "stopped this run" in "".join(event["chunk"]["bytes"].decode() for event in events)


@pytest.mark.parametrize(
    "name", ["amazon.titan-embed-text-v2:0", "arn:aws:bedrock:::profile/a1", "anthropic.claude-v2"]
)
def test_any_other_invoke_is_played_whole_and_refused_under_a_budget(bedrock, name):
    def embed():
        answer = runtime(bedrock.url).invoke_model(modelId=name, body='{"inputText": "Hi"}')
        return json.load(answer["body"])["input_tokens"]

    with replay.record("run.jsonl"):
        got = embed()
    with replay.play("run.jsonl"):
        assert embed() == got
    with pytest.raises(GuardError, match="cost cannot be counted"), replay.record("paid.jsonl", budget=1):
        embed()
    assert len(bedrock.others) == 1


def test_a_secret_that_is_spelt_across_frames_is_not_stored(bedrock):
    bedrock.brain = lambda seen: [say("Done.")] if seen.steps else [call("read", path=SECRET_KEY)]
    for agent in (converse, claude):
        with replay.record("run.jsonl", force=True):
            agent(bedrock.url, stream=True)
        assert "secret-" not in Path("run.jsonl").read_text()


@both_ways
@each_api
def test_a_run_goes_through_vcrpys_format_and_a_list_of_messages(bedrock, agent, stream):
    bedrock.brain = script("a bad")
    with replay.record("run.jsonl"):
        got = agent(bedrock.url, stream)
    report("export run.jsonl --to vcr -o run.yaml")
    report("export run.jsonl --to messages -o run.json")
    assert results_of(replay.load("run.json")) == results_of(replay.load("run.jsonl"))
    with replay.play("run.yaml", tools="live"):
        assert agent(bedrock.url, stream) == got


def test_guards_in_a_loop_around_converse(bedrock):
    bedrock.brain, client, history = retrying, runtime(bedrock.url), list(GO)
    guards = replay.Guards("no-retry", "max-cost=1")
    while True:
        reply = client.converse(**guards.prepare(CONVERSE | {"messages": history}))
        if not (results := guards.run_tools(reply, lambda name, args: bedrock_agent.read(args["path"]))):
            break
        history += [reply["output"]["message"], {"role": "user", "content": results}]
    assert ["refused" in result for result in bedrock.seen[-1].results] == [False, True, False]


def test_saved_arguments_of_converse_are_forked_with_no_agent(bedrock):
    bedrock.brain = script("a")
    use = {"toolUse": {"toolUseId": "t1", "name": "read", "input": {"path": "a"}}}
    result = {"toolResult": {"toolUseId": "t1", "content": [{"text": "Old."}]}}
    later = [("assistant", use), ("user", result), ("assistant", {"text": "Done."})]
    messages = GO + [{"role": role, "content": [block]} for role, block in later]
    Path("saved.json").write_text(json.dumps(CONVERSE | {"messages": messages}))
    report(f"fork saved.json -o fork.jsonl --set-result 1=New. --upstream {bedrock.url}")
    assert [(seen.model, seen.system, seen.results) for seen in bedrock.seen] == [(CLAUDE, "Be brief.", ["New."])]


def test_recorded_results_stand_in_the_sandbox(bedrock, monkeypatch):
    bedrock.brain = script("a b", "c")
    with replay.record("run.jsonl"):
        got = converse(bedrock.url)
    monkeypatch.setattr(bedrock_agent, "read", lambda path: "no network")
    with as_if_sandboxed(allow="read") as session:
        assert converse(bedrock.url) == got
    assert [each.result for each in session.run.calls] == [f"the text of {path}" for path in "abc"]
