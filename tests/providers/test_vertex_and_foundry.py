"""Claude on Vertex AI and Foundry, and Gemini on Vertex AI, through every command."""

import copy
import json
import urllib.request
from pathlib import Path

import fake_vertex
import pytest
import yaml
from anthropic import AnthropicFoundry, AnthropicVertex
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.apis import DIALECTS
from replay.apis.providers import PROVIDERS
from replay.apis.routing import route_of
from replay.errors import BudgetSpent, Diverged
from replay.model.entries import Event, Response
from replay.model.prices import cost, priced
from replay.model.usage import Usage

import harness
from harness import DATA, KEY, needs_data, report
from scripted_model import call, say, serving
from talk import SCHEMA, both_ways, endless, failing, retrying, script

SONNET, OPUS = "claude-sonnet-4-5@20250929", "claude-opus-4-5@20251101"
PRO = "gemini-3-pro-preview"
PLACE = "/projects/p/locations/us-east5"
each_cloud = pytest.mark.parametrize("cloud", ["vertex", "foundry", "gemini"])
pytestmark = pytest.mark.filterwarnings("ignore:The recording has no workspace")


@pytest.fixture
def server():
    model = fake_vertex.Model()
    with serving(model):
        yield model


def with_claude(client, stream, name):
    messages = [{"role": "user", "content": "Go."}]
    request = {"model": name, "messages": messages, "tools": [{"name": "read", "input_schema": SCHEMA}]}
    got = []
    with client:
        while True:
            if stream:
                with client.messages.stream(max_tokens=200, **request) as events:
                    reply = events.get_final_message()
            else:
                reply = client.messages.create(max_tokens=200, **request)
            calls = [block for block in reply.content if block.type == "tool_use"]
            got += [each.input["path"] for each in calls]
            if not calls:
                return got
            results = [
                {"type": "tool_result", "tool_use_id": each.id, "content": failing("read", each.input)}
                for each in calls
            ]
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"authorization": f"Bearer {KEY}"})
    with urllib.request.build_opener().open(request) as answer:
        return [json.loads(line.removeprefix("data: ")) for line in answer.read().decode().splitlines() if line]


def with_gemini(models, stream):
    url = f"{models}/{PRO}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"
    contents, got = [{"role": "user", "parts": [{"text": "Go."}]}], []
    while True:
        chunks = post(url, {"contents": contents, "generationConfig": {"maxOutputTokens": 200}})
        contents += (said := [chunk["candidates"][0]["content"] for chunk in chunks])
        calls = [part["functionCall"] for each in said for part in each["parts"] if "functionCall" in part]
        got += [each["args"]["path"] for each in calls]
        if not calls:
            return got
        results = [{"name": "read", "response": {"result": failing("read", each["args"])}} for each in calls]
        contents.append({"role": "user", "parts": [{"functionResponse": each} for each in results]})


def agent(cloud, url, stream=False, project="first", region="us-east5", name=SONNET):
    """Run a loop, and give the paths that it read."""
    if cloud == "gemini":
        return with_gemini(f"{url}/v1beta1/projects/{project}/locations/{region}/publishers/google/models", stream)
    if cloud == "foundry":
        return with_claude(AnthropicFoundry(api_key=KEY, base_url=f"{url}/anthropic"), stream, "claude-sonnet-4-5")
    client = AnthropicVertex(project_id=project, region=region, access_token=KEY, base_url=f"{url}/v1")
    return with_claude(client, stream, name)


def model_in(seen):
    return seen.model if seen.api == "gemini" else seen.body["model"]


@both_ways
@each_cloud
def test_a_guarded_run_plays_in_another_project_and_region(server, cloud, stream):
    server.brain = retrying
    with replay.record("run.jsonl", guards="no-retry"):
        assert agent(cloud, server.url, stream) == ["bad", "other"]
    assert ["refused" in result for result in server.seen[-1].results] == [False, True, False]
    report("export run.jsonl --to vcr -o run.yaml")
    exported = [each["request"]["uri"] for each in yaml.safe_load(Path("run.yaml").read_text())["interactions"]]
    assert {uri.partition("?")[0] for uri in exported} == {server.url + path for path, _ in server.asked}
    for path in ("run.jsonl", "run.yaml"):
        with replay.play(path, tools="live"):
            assert agent(cloud, "https://elsewhere.test", stream, "second", "europe-west1") == ["bad", "other"]
        assert KEY not in Path(path).read_text()
    assert len(server.asked) == 4


@both_ways
@each_cloud
@pytest.mark.parametrize("tools", ["live", "skip"])
def test_a_fork_changes_the_model_and_a_result(server, cloud, stream, tools):
    server.brain, other = script("a", "b"), "gemini-2.5-pro" if cloud == "gemini" else OPUS
    with replay.record("run.jsonl"):
        agent(cloud, server.url, stream)
    with replay.fork("run.jsonl", output="fork.jsonl", tools=tools, model=other, set_result={"1": "Gone."}):
        agent(cloud, server.url, stream, "second")
    assert [(model_in(seen), seen.results[0]) for seen in server.seen[3:]] == [(other, "Gone.")] * 2
    assert cloud == "foundry" or "/projects/second/" in server.asked[-1][0]
    assert "Gone." in report("show fork.jsonl --turn 1").stdout
    assert "Gone." in report("diff run.jsonl fork.jsonl", 1).stdout


@both_ways
@pytest.mark.parametrize(
    ("cloud", "variable", "ending"),
    [
        ("vertex", "ANTHROPIC_VERTEX_BASE_URL", "/v1"),
        ("foundry", "ANTHROPIC_FOUNDRY_BASE_URL", "/anthropic/"),
        ("gemini", "GOOGLE_VERTEX_BASE_URL", ""),
    ],
)
def test_the_built_in_agent_goes_where_the_environment_says(server, monkeypatch, cloud, variable, ending, stream):
    server.brain = script("a", "b")
    with replay.record("run.jsonl"):
        agent(cloud, server.url, stream)
    assert variable in harness.refusal("fork run.jsonl --at 2 -o fork.jsonl")
    monkeypatch.setenv(variable, server.url + ending)
    for name in ("CLOUDSDK_AUTH_ACCESS_TOKEN", "ANTHROPIC_FOUNDRY_API_KEY"):
        monkeypatch.setenv(name, "todays-secret")
    for name in ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"):
        monkeypatch.setenv(name, "second")
    report("fork run.jsonl --at 2 -o fork.jsonl")
    path, credential = server.asked[0][0].replace("first", "second"), server.asked[0][1].replace(KEY, "todays-secret")
    assert (server.asked[3:], server.seen[-1].steps) == ([(path, credential)] * 2, server.seen[2].steps)
    assert "todays-secret" not in Path("fork.jsonl").read_text()


def test_a_summary_is_asked_for_unstreamed_in_a_streamed_run(server):
    replies = iter([*([call("read", path=path * 400)] for path in "abcd"), [say("Done.")]])
    server.brain = lambda seen: next(replies) if "tools" in seen.body else [say("All is well.")]
    with replay.record("run.jsonl", guards="curate=1,step=2,summarise=true"):
        agent("vertex", server.url, stream=True)
    assert {path.rpartition(":")[2] for path, _ in server.asked} == {"streamRawPredict", "rawPredict"}


def test_counting_tokens_is_played_and_is_no_turn(server):
    def count(project):
        with AnthropicVertex(project_id=project, region="eu", access_token=KEY, base_url=f"{server.url}/v1") as client:
            return client.messages.count_tokens(
                model=SONNET, messages=[{"role": "user", "content": "Go."}]
            ).input_tokens

    server.brain = script()
    with replay.record("run.jsonl", budget=1) as session:
        counted = count("first")
        agent("vertex", server.url)
    with replay.play("run.jsonl", tools="live"):
        assert count("second") == counted
        agent("vertex", server.url)
    assert (len(session.run.turns), len(server.asked)) == (1, 2)


def test_another_model_in_the_path_is_a_divergence(server):
    server.brain = script()
    with replay.record("run.jsonl"):
        agent("vertex", server.url)
    with pytest.raises(Diverged, match="the model changed from"), replay.play("run.jsonl", tools="live"):
        agent("vertex", server.url, name=OPUS)


@pytest.mark.parametrize(
    ("cloud", "region", "name", "rates"),
    [
        ("vertex", "global", SONNET, (3, 15)),
        ("vertex", "us-east5", SONNET, (3.3, 16.5)),
        ("vertex", "us-east5", "claude-sonnet-4@20250514", (3, 15)),
        ("foundry", "", "", (3, 15)),
        ("gemini", "us-east5", "", (2, 12)),
    ],
)
def test_a_budget_is_kept_at_the_regions_price(server, cloud, region, name, rates):
    server.brain = endless
    with pytest.raises(BudgetSpent), replay.record("run.jsonl", budget=0.02):
        agent(cloud, server.url, region=region, name=name)
    turns = replay.load("run.jsonl").turns
    costs = [(turn.usage.input_tokens * rates[0] + turn.usage.output_tokens * rates[1]) / 1e6 for turn in turns]
    assert [priced(turn).dollars for turn in turns] == pytest.approx(costs)
    assert 0.005 < sum(costs) <= 0.02


@pytest.mark.parametrize(
    ("name", "dollars"),
    [(SONNET, 18), ("claude-opus-4@20250514", 90), ("claude-opus-4-6@default", 30), ("claude-3-5-haiku@20241022", 4.8)],
)
def test_vertexs_names_have_prices(name, dollars):
    assert cost(name, Usage(1000, 1000)) == pytest.approx(dollars / 1000)


@pytest.mark.parametrize(
    ("path", "provider", "target"),
    [
        (f"/v1{PLACE}/publishers/anthropic/models/{SONNET}:streamRawPredict", "vertex", "/v1/messages"),
        (f"/v1{PLACE}/publishers/anthropic/models/claude%40default:rawPredict", "vertex", "/v1/messages"),
        (f"/v1{PLACE}/publishers/mistralai/models/m:rawPredict", "vertex", "/publishers/mistralai/models/m:rawPredict"),
        (f"/v1{PLACE}/publishers/google/models/g:generateContent", "vertex-gemini", "/v1/models/g:generateContent"),
        ("/v1beta1/publishers/google/models/g:generateContent", "vertex-gemini", "/v1beta1/models/g:generateContent"),
        (f"/v1{PLACE}/endpoints/123:generateContent", "vertex-gemini", "/v1/endpoints/123:generateContent"),
        (f"/v1{PLACE}/publishers/google/models/e:predict", "vertex-gemini", "/v1/models/e:predict"),
    ],
)
@pytest.mark.parametrize("host", ["us-east5-aiplatform.googleapis.com", "gateway.test/team"])
def test_a_call_is_known_by_its_path(host, path, provider, target):
    route = route_of("POST", f"https://{host}{path}", {})
    assert (route.provider, PROVIDERS[provider].common_path(route.path)) == (provider, target)


def test_other_work_on_vertex_is_not_ours():
    assert route_of("POST", f"https://aiplatform.googleapis.com/v1{PLACE}/datasets", {"displayName": "x"}) is None


def test_a_call_to_a_gateways_bare_address_is_a_model_call():
    assert route_of("POST", "https://gateway.test/", {"contents": [{"parts": [{"text": "Go."}]}]}).is_model_call


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("gemini-2.5-pro", f"/v1{PLACE}/publishers/google/models/gemini-2.5-pro"),
        ("meta/llama", f"/v1{PLACE}/publishers/meta/models/llama"),
        ("projects/q/locations/us/endpoints/9", "/v1/projects/q/locations/us/endpoints/9"),
    ],
)
def test_a_model_is_named_as_to_googles_sdk(given, path):
    moved = PROVIDERS["vertex-gemini"].with_model(f"/v1{PLACE}/endpoints/1:streamGenerateContent?alt=sse", given)
    assert moved == f"{path}:streamGenerateContent?alt=sse"


@pytest.mark.parametrize(
    ("region", "host"),
    [
        ("global", "aiplatform"),
        ("eu", "aiplatform.eu.rep"),
        ("us-east5", "us-east5-aiplatform"),
        ("a.test/", "aiplatform"),
    ],
)
def test_a_region_has_its_host(region, host):
    assert PROVIDERS["vertex"].default_for({"CLOUD_ML_REGION": region}) == f"https://{host}.googleapis.com/v1"


# Arguments that are streamed in pieces

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 9) | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3) | st.dictionaries(st.text("a.'\"[\\é", max_size=2), inner, min_size=1)
    ),
    max_leaves=6,
)


def bits_of(value, path):
    if isinstance(value, dict):
        for name, each in value.items():
            quoted = name.replace("\\", "\\\\").replace("'", "\\'")
            yield from bits_of(each, f"{path}.{name}" if name.isalpha() else f"{path}['{quoted}']")
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from bits_of(each, f"{path}[{index}]")
    elif isinstance(value, str):
        yield from ({"jsonPath": path, "stringValue": letter, "willContinue": True} for letter in value)
        yield {"jsonPath": path, "stringValue": ""}
    else:
        yield {"jsonPath": path, {bool: "boolValue", int: "numberValue"}.get(type(value), "nullValue"): value}


def stream_of(calls):
    chunks = [{"content": {"role": "model", "parts": [{"functionCall": each}]}} for each in calls]
    return [Event(None, {"candidates": [each]}) for each in [*chunks, {"finishReason": "STOP"}]]


@given(st.lists(st.fixed_dictionaries({}, optional={"a": VALUES, "b": VALUES}), min_size=1, max_size=2))
def test_any_arguments_come_back_whole_from_their_pieces(arguments):
    gemini, pieces = DIALECTS["gemini"], []
    for args in arguments:
        bits = ({"partialArgs": [bit], "willContinue": True} for bit in bits_of(args, "$"))
        pieces += [{"name": "write", "willContinue": True}, *bits, {}]
    events = stream_of(pieces)
    before = copy.deepcopy(events)
    whole = [{"functionCall": {"name": "write", "args": args}} for args in arguments]
    assert gemini.parts(gemini.stream.assemble(events)) == whole
    repeated = [event.data["candidates"][0]["content"] for event in events[:-1]]
    assert (gemini.history({"contents": repeated}), events) == ([{"role": "model", "parts": whole}], before)


@pytest.mark.parametrize("path", ["", "$", "a", "$.a[", "$[0]", "$.a[999999999999]", "$" + ".a" * 999], ids=range(7))
def test_a_piece_with_a_bad_path_gives_no_turn(path):
    events = stream_of([{"name": "write", "partialArgs": [{"jsonPath": path, "stringValue": "x"}]}])
    assert DIALECTS["gemini"].reply_in(Response(200, events=events)) is None


# Real traffic


def counted(interaction):
    """A reply's text, calls, input tokens and total tokens, read with no code of replay's."""
    response = interaction["response"]
    text = json.dumps(response["parsed_body"]) if "parsed_body" in response else response["body"]["string"]
    chunks = [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")] or [json.loads(text)]
    parts = [
        part for chunk in chunks for each in chunk.get("candidates", ()) for part in each["content"].get("parts", ())
    ]
    calls = [(part["functionCall"]["name"], part["functionCall"]["args"]) for part in parts if "functionCall" in part]
    usage = chunks[-1]["usageMetadata"]
    total = usage.get("totalTokenCount", 0)
    sent = total - usage.get("candidatesTokenCount", 0) - usage.get("thoughtsTokenCount", 0)
    return "".join(part.get("text", "") for part in parts if not part.get("thought")), calls, sent, total


@needs_data
def test_real_traffic_of_vertex_has_the_right_turns_calls_and_tokens():
    paths = sorted(path for path in (DATA / "cloud").glob("*/*.yaml") if "aiplatform" in path.read_text())
    assert len(paths) == 9
    for path in paths:
        interactions = yaml.load(path.read_text(), yaml.CSafeLoader)["interactions"]
        calls = [each for each in interactions if "oauth2" not in each["request"]["uri"]]
        report(["import", path, "-o", "."])
        report(["export", f"{path.stem}.jsonl", "--to", "vcr", "-o", "again.yaml", "--force"])
        for run in (replay.load(f"{path.stem}.jsonl"), replay.load("again.yaml")):
            used = [turn.usage or Usage() for turn in run.turns]
            read = [
                (turn.text, [(each.name, each.args) for each in turn.calls], usage.input_tokens, usage.total)
                for turn, usage in zip(run.turns, used, strict=True)
            ]
            assert read == list(map(counted, calls)), path.name
            assert len(run.conversations) == 1
            assert all(priced(turn).dollars for turn in run.turns if turn.usage)
        again = yaml.load(Path("again.yaml").read_text(), yaml.CSafeLoader)["interactions"]
        assert [each["request"]["uri"] for each in again] == [each["request"]["uri"] for each in calls]
        assert "refresh_token" not in Path(f"{path.stem}.jsonl").read_text()
