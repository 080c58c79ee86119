"""Amazon Bedrock: its own API, which names the model and the streaming in the URL, and its copies of others' APIs."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote, urlsplit

from replay.apis import DIALECTS
from replay.apis.base import Dialect
from replay.apis.bedrock_frames import Frames
from replay.apis.converse import with_beta_flag
from replay.apis.http import target_of
from replay.apis.provider import Provider, bearer
from replay.values import Json, Object, as_text

# An ARN has slashes, and not every client encodes them.
MODEL_PATH = r"/model/(?P<model>[^/]+|arn(?::|%3[Aa])[^/]+(?:/[^/]+){1,2})/"
PATH = re.compile(MODEL_PATH + r"(?P<method>converse|invoke)(?P<stream>-stream|-with-response-stream)?/?$")
STREAMING = {"converse": "-stream", "invoke": "-with-response-stream"}

REGION = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
FIRST_REGION = "us-east-1"
SIGNATURE_SCHEME = "AWS4-HMAC-SHA256"
AWS_DOMAINS = ("amazonaws.com", "amazonaws.com.cn", "amazonaws.eu", "api.aws")


def region_in(environment: Mapping[str, str]) -> str | None:
    region = environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION") or ""
    return region if re.fullmatch(REGION, region) else None


class AwsProvider(Provider):
    """What Bedrock's APIs share: a host for each region, and a bearer token or else a signature."""

    default_url = ""
    key_variable = "AWS_BEARER_TOKEN_BEDROCK"
    regional_url: str
    signed_for: str  # the service that a signature names

    @property
    def keys_for_play(self) -> tuple[str, ...]:
        return ()  # Anthropic's SDK refuses a token beside keys that are given in code

    def default_for(self, environment: Mapping[str, str]) -> str:
        region = region_in(environment)
        return self.regional_url.format(region=region) if region else ""

    def is_default(self, url: str) -> bool:
        found = re.search(REGION, url)
        return url == (self.regional_url.format(region=found[0]) if found else "")

    def needs_key(self, upstream: str) -> bool:
        return (urlsplit(upstream).hostname or "").endswith(AWS_DOMAINS)

    def credentials(self, environment: Mapping[str, str], dialect: Dialect) -> dict[str, str]:
        # With no token, the header says only what to sign for. The proxy signs, as it does all that it moves.
        scope = f"//{region_in(environment) or ''}/{self.signed_for}/aws4_request"
        unsigned = {"Authorization": f"{SIGNATURE_SCHEME} Credential={scope}, SignedHeaders=host"}
        return bearer(environment.get(self.key_variable)) or unsigned

    def error_body(self, message: str) -> Object:
        return DIALECTS["converse"].error_body(message)


class BedrockProvider(AwsProvider):
    """Bedrock's runtime: Converse, and Claude's Messages through `invoke`."""

    name = "bedrock"
    title = "Amazon Bedrock"
    regional_url = "https://bedrock-runtime.{region}.amazonaws.com"
    url_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    other_url_variables = ("ANTHROPIC_BEDROCK_BASE_URL", "AWS_BEDROCK_RUNTIME_ENDPOINT")
    signed_for = "bedrock"
    stream_type = Frames.content_type
    unread_endpoints = ("/invoke", "/invoke-with-response-stream", "/async-invoke")
    priced_endpoints = ("/apply",)
    hosts = tuple(f"{start}bedrock-runtime*.{domain}" for start in ("", "*.") for domain in AWS_DOMAINS)
    user_agents = ("AnthropicBedrock/",)
    model_paths = (MODEL_PATH + "(?:converse|converse-stream|invoke|invoke-with-response-stream|count-tokens)",)
    own_paths = (r"/guardrail/[^/]+/version/[^/]+/apply", "/guardrail-checks/invoke", r"/async-invoke(?:/[^/]+)?")

    def common_path(self, path: str) -> str:
        found = _model_call_in(path)
        if found is None:
            return path
        return DIALECTS["converse" if found["method"] == "converse" else "anthropic"].endpoint

    def target_for(self, method: str, path: str, query: str, body: Json) -> str:
        found = _model_call_in(path)
        if found and not _has_dialect(found, body):
            return target_of(method, quote(unquote(path)), query)  # clients differ in what they encode
        return super().target_for(method, path, query, body)

    def path_for(self, dialect: Dialect, model: str) -> str:
        return f"/model/{quote(model, safe='')}/{'converse' if dialect.name == 'converse' else 'invoke'}"

    def from_wire(self, path: str, body: Object) -> Object:
        found = _model_call_in(path)
        if found is None:
            return body
        return {**body, "model": unquote(found["model"])} | ({"stream": True} if found["stream"] else {})

    def to_wire(self, path: str, body: Object) -> tuple[str, Object]:
        found = _model_call_in(path)
        if found is None or not _has_dialect(found, body):
            return path, body
        method = found["method"] + (STREAMING[found["method"]] if body.get("stream") else "")
        sent = {name: value for name, value in body.items() if name not in ("model", "stream")}
        if found["method"] == "invoke":
            sent = _with_cache_mark_in_place(sent)
        return path[: found.start("method")] + method + path[found.end() :], sent

    def with_beta(self, body: Object, flag: str) -> Object:
        return with_beta_flag(body, flag)

    def with_model(self, path: str, model: str) -> str:
        found = _model_call_in(path)
        return path[: found.start("model")] + quote(model, safe="") + path[found.end("model") :] if found else path


class MantleProvider(AwsProvider):
    """Anthropic's Messages as they are, on Bedrock Mantle."""

    name = "bedrock-mantle"
    title = "Claude on Bedrock Mantle"
    regional_url = "https://bedrock-mantle.{region}.api.aws/anthropic"
    url_variable = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"
    signed_for = "bedrock-mantle"
    beta_header = "anthropic-beta"
    hosts = ("bedrock-mantle.*.api.aws", *BedrockProvider.hosts)
    user_agents = ("AnthropicBedrockMantle/",)
    vague_paths = (r"(?:/v1)?/messages(?:/count_tokens)?",)


class BedrockOpenAIProvider(AwsProvider):
    """OpenAI's APIs as they are, on Mantle or on the runtime."""

    name = "bedrock-openai"
    title = "Bedrock's OpenAI-compatible endpoint"
    regional_url = "https://bedrock-mantle.{region}.api.aws/openai/v1"
    url_variable = "AWS_BEDROCK_BASE_URL"
    signed_for = "bedrock-mantle"
    unread_endpoints = ("/responses/compact", "/completions", "/batches")
    hosts = MantleProvider.hosts
    user_agents = ("BedrockOpenAI/",)
    model_paths = ("/chat/completions",)
    vague_paths = (r"/responses(?:/compact|/input_tokens)?",)
    own_paths = (r"/(?:models|responses|files|batches)(?:/.*)?",)

    @property
    def keys_for_play(self) -> tuple[str, ...]:
        return ("OPENAI_API_KEY",)  # where a plain client of OpenAI's finds its token

    def base_url(self, server: str) -> str:
        return server if urlsplit(server).path else f"{server}/v1"

    def path_of(self, target: str) -> str:
        return super().path_of(target).removeprefix("/v1")


def _model_call_in(path: str) -> re.Match[str] | None:
    return PATH.search(path.partition("?")[0])


def _has_dialect(call: re.Match[str], body: Json) -> bool:
    """`invoke` takes each maker's own body. A profile's ARN names no maker, and Claude has an older API too."""
    if call["method"] == "converse":
        return True
    return isinstance(body, dict) and "messages" in body and ("anthropic_version" in body or "claude" in call["model"])


def _with_cache_mark_in_place(body: Object) -> Object:
    """`invoke` takes no `cache_control` for a whole request. One on its last block does the same."""
    if not body.get("cache_control") or not body.get("messages"):
        return body
    *earlier, last = body["messages"]
    content = last["content"]
    *blocks, block = content if content and isinstance(content, list) else [{"type": "text", "text": as_text(content)}]
    marked = {**last, "content": [*blocks, {"cache_control": body["cache_control"], **block}]}
    return {name: value for name, value in body.items() if name != "cache_control"} | {"messages": [*earlier, marked]}
