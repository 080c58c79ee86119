"""Google's Vertex AI, which serves Claude and Gemini."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote, urlsplit

from replay.apis import DIALECTS, gemini
from replay.apis.base import Dialect
from replay.apis.provider import Provider, bearer, header
from replay.values import Object

PLACE = re.compile(r"/projects/(?P<project>[^/]+)/locations/(?P<region>[^/]+)")
PROJECT, REGION = re.compile(r"\w[\w.:-]*", re.ASCII), re.compile(r"[a-z][a-z\d-]*")
GLOBAL, SEVERAL_REGIONS = "global", ("us", "eu")

CLAUDE_PATH = re.compile(r"/publishers/anthropic/models/(?P<model>[^/]+):(?P<method>rawPredict|streamRawPredict)/?$")
CLAUDE_VERSION = "vertex-2023-10-16"
COUNTING = "count-tokens"  # stands where a model's name would
GEMINI_MODEL = re.compile(r"/(?:(?:publishers/[^/]+/)?models|endpoints)/[^/:]+(?=:\w+$)")


class VertexProvider(Provider):
    """What Vertex AI's APIs share: a host for each region, a project and a region in the path, and OAuth tokens."""

    key_variable = "CLOUDSDK_AUTH_ACCESS_TOKEN"  # gcloud's own, for a token that is at hand
    hosts = ("aiplatform*.googleapis.com", "*-aiplatform.googleapis.com", "*-aiplatform.mtls.googleapis.com")
    project_variable: str

    def default_for(self, environment: Mapping[str, str]) -> str:
        region = valid(REGION, environment.get(self.host_variable))
        if region in (None, GLOBAL):
            return self.default_url
        host = f"aiplatform.{region}.rep" if region in SEVERAL_REGIONS else f"{region}-aiplatform"
        return self.default_url.replace("aiplatform", host)

    def is_default(self, url: str) -> bool:
        return self.needs_key(url)

    def needs_key(self, upstream: str) -> bool:
        return (urlsplit(upstream).hostname or "").endswith(".googleapis.com")

    def with_key(self, path: str, environment: Mapping[str, str]) -> str:
        """A recorded path with today's project and region too, where they are set."""
        found = PLACE.search(path)
        if found is None:
            return path
        project = valid(PROJECT, environment.get(self.project_variable)) or found["project"]
        region = valid(REGION, environment.get(self.host_variable)) or found["region"]
        return f"{path[: found.start()]}/projects/{project}/locations/{region}{path[found.end() :]}"


def valid(spelling: re.Pattern[str], name: str | None) -> str | None:
    """The name of a project or a region, if it can stand in a host or a path."""
    return name if name and spelling.fullmatch(name) else None


class ClaudeOnVertex(VertexProvider):
    """Anthropic's Messages on Vertex AI, which names the model in the URL. Other makers' models there are not read."""

    name = "vertex"
    title = "Claude on Vertex AI"
    default_url = "https://aiplatform.googleapis.com/v1"
    url_variable = "ANTHROPIC_VERTEX_BASE_URL"
    project_variable = "ANTHROPIC_VERTEX_PROJECT_ID"
    host_variable = "CLOUD_ML_REGION"
    beta_header = "anthropic-beta"
    unread_endpoints = (":rawPredict", ":streamRawPredict")
    user_agents = ("AnthropicVertex/",)
    model_paths = (rf"(?:{PLACE.pattern})?/publishers/[^/]+/models/[^/]+:(?:rawPredict|streamRawPredict)",)

    def base_url(self, server: str) -> str:
        return server if urlsplit(server).path else f"{server}/v1"

    def common_path(self, path: str) -> str:
        found = CLAUDE_PATH.search(path)
        if found is None:
            return PLACE.sub("", path, count=1)
        return "/v1/messages/count_tokens" if found["model"] == COUNTING else "/v1/messages"

    def from_wire(self, path: str, body: Object) -> Object:
        found = _claude_call_in(path)
        return {**body, "model": unquote(found["model"])} if found else body

    def to_wire(self, path: str, body: Object) -> tuple[str, Object]:
        found = _claude_call_in(path)
        if found is None:
            return path, body
        method = "streamRawPredict" if body.get("stream") else "rawPredict"
        sent = {"anthropic_version": CLAUDE_VERSION} | {name: value for name, value in body.items() if name != "model"}
        return path[: found.start("method")] + method + path[found.end("method") :], sent

    def with_model(self, path: str, model: str) -> str:
        found = _claude_call_in(path)
        return path[: found.start("model")] + quote(model, safe="@") + path[found.end("model") :] if found else path

    def error_body(self, message: str) -> Object:
        return DIALECTS["anthropic"].error_body(message)


def _claude_call_in(path: str) -> re.Match[str] | None:
    """The parts of a path that names its model. To count tokens, the body does."""
    found = CLAUDE_PATH.search(path.partition("?")[0])
    return found if found and found["model"] != COUNTING else None


class GeminiOnVertex(VertexProvider):
    """Gemini on Vertex AI. In express mode, it takes an API key and has no project."""

    name = "vertex-gemini"
    title = "Gemini on Vertex AI"
    default_url = "https://aiplatform.googleapis.com"
    url_variable = "GOOGLE_VERTEX_BASE_URL"
    project_variable = "GOOGLE_CLOUD_PROJECT"
    host_variable = "GOOGLE_CLOUD_LOCATION"
    express_key_variable = "GOOGLE_API_KEY"
    unread_endpoints = ("/interactions", "/batchPredictionJobs")
    priced_endpoints = (":predict", ":predictLongRunning", "/cachedContents")
    # Its SDK is that of the Gemini API, so only the path tells them apart.
    model_paths = (
        rf"(?:/v1\w*)?(?:{PLACE.pattern})?/publishers/[^/]+/models/[^/:]+:"
        r"(?:generateContent|streamGenerateContent|countTokens|computeTokens|embedContent|predict|predictLongRunning)",
        rf"(?:/v1\w*)?{PLACE.pattern}/(?:endpoints|models)/[^/:]+:"
        r"(?:generateContent|streamGenerateContent|countTokens)",
    )
    vague_paths = (rf"/v1\w*{PLACE.pattern}/interactions",)
    own_paths = (
        rf"/v1\w*(?:{PLACE.pattern})?"
        r"/(?:publishers/[^/]+/models|cachedContents|interactions|batchPredictionJobs)(?:[/:].*)?",
    )
    telling_paths = (rf"/v1\w*{PLACE.pattern}/cachedContents",)

    def base_url(self, server: str) -> str:
        return super().base_url(server.removesuffix("/v1beta1"))

    def common_path(self, path: str) -> str:
        return PLACE.sub("", path, count=1).replace("/publishers/google/", "/", 1)

    def credentials(self, environment: Mapping[str, str], dialect: Dialect) -> dict[str, str]:
        # A key for the Gemini API is often set beside a project, and the SDK then leaves it alone.
        has_place = environment.get(self.project_variable) or environment.get(self.host_variable)
        key = None if has_place else environment.get(self.express_key_variable)
        return bearer(environment.get(self.key_variable)) or header("x-goog-api-key", key)

    def with_key(self, path: str, environment: Mapping[str, str]) -> str:
        key = quote(environment.get(self.express_key_variable, ""), safe="")
        return gemini.KEY_IN_QUERY.sub(key, super().with_key(path, environment))

    def from_wire(self, path: str, body: Object) -> Object:
        return gemini.from_wire(path, body)

    def to_wire(self, path: str, body: Object) -> tuple[str, Object]:
        return gemini.to_wire(path, body)

    def error_body(self, message: str) -> Object:
        return DIALECTS["gemini"].error_body(message)

    def with_model(self, path: str, model: str) -> str:
        found = GEMINI_MODEL.search(path.partition("?")[0])
        if found is None:
            return path
        # The spellings that the SDK takes. A tuned model is an endpoint, and its full name brings its own project.
        publisher, _, name = model.removeprefix("models/").rpartition("/")
        is_resource = model.startswith(("projects/", "publishers/", "endpoints/"))
        resource = model if is_resource else f"publishers/{publisher or 'google'}/models/{name}"
        before = path[: found.start()]
        if model.startswith("projects/"):
            before = PLACE.sub("", before, count=1)
        return f"{before}/{quote(resource, safe='/@')}{path[found.end() :]}"
