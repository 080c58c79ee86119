"""Which requests are a model's, on any host and under any prefix, and which are not ours to keep."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay.apis.routing import Route, Server, is_model_host, model_paths, route_of

ASKS = {"model": "m", "messages": [{"role": "user", "content": "Hi."}]}
CONTENTS = {"contents": [{"parts": [{"text": "Hi."}]}]}
CALLS = [
    ("anthropic", "/v1/messages", ASKS),
    ("openai", "/chat/completions", ASKS),
    ("openai", "/responses", {"model": "m", "input": "Hi."}),
    ("openai", "/embeddings", {"model": "m", "input": "Hi."}),
    ("azure", "/openai/deployments/mine/chat/completions", {"messages": []}),
    ("gemini", "/v1beta/models/m:generateContent", CONTENTS),
    ("gemini", "/v1beta/models/m:streamGenerateContent", CONTENTS),
]
origins = st.builds(
    "{}://{}{}".format,
    st.sampled_from(["http", "https"]),
    st.sampled_from(["gateway.test", "127.0.0.1", "[::1]", "a.b.test"]),
    st.sampled_from(["", ":8080"]),
)
segments = st.sampled_from(["api", "v1", "v2", "llm", "models", "files", "openai", "team%20a", "messages", "x.y"])
prefixes = st.lists(segments, max_size=4).map(lambda each: "".join(f"/{segment}" for segment in each))
bodies = st.none() | st.dictionaries(st.sampled_from(["text", "to", "messages", "input", "id"]), st.text(max_size=3))
methods = st.sampled_from(["GET", "POST", "PUT", "DELETE"])


@given(origins, prefixes, st.sampled_from(CALLS), st.sampled_from(["", "?a=/files"]))
def test_a_model_call_is_known_on_any_host_and_under_any_prefix(origin, prefix, call, query):
    provider, path, body = call
    url = origin.replace("://", "://user:password@") + prefix + path + query
    assert route_of("POST", url, body) == Route(provider, origin + prefix, path, is_model_call=True)
    assert re.search(model_paths(), prefix + path)


@given(methods, origins, prefixes, st.sampled_from(["", "/messages", "/responses", "/completions"]), bodies)
def test_a_request_that_names_no_model_is_not_ours_at_an_unknown_server(method, origin, prefix, path, body):
    assert route_of(method, origin + prefix + path, body, client="python-requests/2.32") is None


@given(methods, origins, prefixes, bodies | st.just(ASKS), st.sampled_from(["", "OpenAI/Python", "Anthropic/JS"]))
def test_a_route_leads_where_the_request_was_addressed(method, origin, path, body, client):
    servers = [Server("openai", f"{origin}/v1/"), Server("anthropic", origin), Server("gemini", "http://other.test")]
    route = route_of(method, origin + path, body, servers, client)
    assert route == route_of(method, origin + path, body, servers[::-1], client)
    assert route is None or route.base + route.path == origin + path


@pytest.mark.parametrize(
    ("provider", "base", "path"),
    [
        ("openai", "https://api.openai.com/v1", "/responses"),
        ("openai", "https://openrouter.ai/api/v1", "/chat/completions"),
        ("anthropic", "https://openrouter.ai/api", "/v1/messages"),
        ("openai", "https://api.groq.com/openai/v1", "/chat/completions"),
        ("openai", "https://chatgpt.com/backend-api/codex", "/responses"),
        ("openai", "https://mine.services.ai.azure.com/models", "/chat/completions"),
        ("azure", "https://mine.openai.azure.com", "/openai/v1/responses"),
        ("azure", "https://mine.cognitiveservices.azure.com", "/openai/deployments/d/chat/completions"),
        ("gemini", "https://generativelanguage.googleapis.com", "/v1beta/openai/chat/completions"),
        ("other", "https://api.cohere.com", "/v2/chat"),
        ("other", "https://cloudcode-pa.googleapis.com", "/v1internal:streamGenerateContent"),
    ],
)
def test_a_known_hosts_call_has_its_provider_and_base_url(provider, base, path):
    assert route_of("POST", base + path, ASKS, client="OpenAI/Python") == Route(provider, base, path, True)
    assert is_model_host(base.split("/")[2].upper())


@pytest.mark.parametrize("host", ["github.com", "api.openai.com.evil.test", "notopenrouter.ai", "localhost"])
def test_other_hosts_are_not_known(host):
    assert not is_model_host(host)


@pytest.mark.parametrize(
    ("method", "url", "body"),
    [
        ("POST", "https://sms.test/v1/messages", {"to": "1", "text": "Hi."}),
        ("POST", "https://sms.test/messages", {"messages": [{"to": "1"}]}),
        ("POST", "http://127.0.0.1:9/messages/?session_id=1", {"jsonrpc": "2.0", "method": "tools/list"}),
        ("POST", "http://127.0.0.1:9/v1/cars", {"make": "Saab"}),
        ("GET", "http://127.0.0.1:9/files/notes.txt", None),
        ("GET", "https://cars.test/v1/models", None),
        ("GET", "https://openrouter.ai/models", None),
        ("POST", "https://api.openai.com/v1/traces/ingest", {"data": []}),
        ("POST", "https://api.anthropic.com/v1/oauth/token", {"refresh_token": "secret"}),
        ("POST", "https://api.anthropic.com/api/event_logging/batch", {"events": []}),
    ],
)
def test_other_traffic_is_not_ours_even_at_a_models_server(method, url, body):
    servers = [Server("anthropic", "http://127.0.0.1:9"), Server("openai", "http://127.0.0.1:9/v1")]
    assert route_of(method, url, body, servers, "python-httpx/0.28") is None


@pytest.mark.parametrize(
    ("client", "provider", "base", "path"),
    [
        ("Anthropic/Python 2.25", "anthropic", "", "/v1/models"),
        ("AsyncOpenAI/Python 2.0", "openai", "/v1", "/models"),
        ("google-genai-sdk/3.12", "gemini", "", "/v1/models"),
    ],
)
@pytest.mark.parametrize("named", [[], ["anthropic", "openai", "gemini"]], ids=["in-code", "named"])
def test_an_sdks_list_of_models_is_its_providers_at_any_server(client, provider, base, path, named):
    servers = [Server(name, "http://gateway.test") for name in named]
    route = route_of("GET", "http://gateway.test/v1/models", None, servers, client)
    assert route == Route(provider, f"http://gateway.test{base}", path, is_model_call=False)


@pytest.mark.parametrize(("method", "path", "body"), [("GET", "/models", None), ("POST", "/score", {"model": "m"})])
def test_any_clients_other_calls_are_ours_once_the_server_is_known(method, path, body):
    server = Server("openai", "http://gateway.test/v1")
    assert route_of(method, server.base + path, body) is None
    assert route_of(method, server.base + path, body, [server]) == Route(*server, path, is_model_call=False)


def test_a_model_call_in_an_api_that_we_do_not_know_is_ours():
    route = route_of("POST", "https://new.test/v3/infer", {"model": "m", "prompt": "Hi."})
    assert route == Route("other", "https://new.test", "/v3/infer", is_model_call=True)
