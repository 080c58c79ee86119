"""Who serves the models."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from replay.apis import DIALECTS, gemini
from replay.apis.base import Dialect
from replay.apis.bedrock import BedrockOpenAIProvider, BedrockProvider, MantleProvider
from replay.apis.gemini import KEY_IN_QUERY, PATH, WHOLE
from replay.apis.provider import Provider, bearer, header
from replay.apis.vertex import ClaudeOnVertex, GeminiOnVertex
from replay.model.entries import Exchange
from replay.values import Object

ENDS_IN_A_VERSION = re.compile(r"/v\d\w*$")
UNVERSIONED = ("/messages", "/models", "/files", "/skills")

OTHER = "other"
OLLAMA_PORT = 11434
OPENAI_RESOURCES = (
    "(?:chat/completions|completions|responses|conversations|embeddings|moderations|models|files|uploads|batches"
    "|vector_stores|containers|assistants|threads|images|audio|videos|fine_tuning|realtime)"
)

AZURE_DEPLOYMENT = re.compile(r"(?<=/deployments/)[^/?]+")
AZURE_INSTALLATION = re.compile(r"^/+openai(?:/deployments/[^/]+)?(?=/)")
AZURE_API = re.compile(r"(?<!/)/openai(?:/v1|/deployments/[\w.-]+)?/?$")
AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn", ".microsoft.com")


class AnthropicProvider(Provider):
    """Anthropic, and servers that copy its API."""

    name = "anthropic"
    title = "Anthropic"
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    sdk = "anthropic"
    beta_header = "anthropic-beta"
    unread_endpoints = ("/messages/batches", "/complete")
    hosts = ("api.anthropic.com",)
    user_agents = ("Anthropic/",)
    vague_paths = (r"(?:/v1)?/messages(?:/count_tokens)?",)
    own_paths = (r"/v1/(?:messages|models|files|skills|complete)(?:/.*)?",)
    telling_paths = (r"/v1/(?:messages/batches|models|files|skills)(?:/.*)?", "/v1/complete")

    def credentials(self, environment: Mapping[str, str], dialect: Dialect) -> dict[str, str]:
        return header("X-Api-Key", environment.get(self.key_variable)) | bearer(environment.get("ANTHROPIC_AUTH_TOKEN"))

    def url(self, base: str, path: str) -> str:
        # Anthropic's SDKs put /v1 in the path, and Vercel's expects it in the base URL.
        lacks_version = path.startswith(UNVERSIONED) and not ENDS_IN_A_VERSION.search(base)
        return f"{base}/v1{path}" if lacks_version else base + path


class OpenAIProvider(Provider):
    """OpenAI, and servers that copy its APIs."""

    name = "openai"
    title = "OpenAI"
    default_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    sdk = "openai"
    unread_endpoints = ("/responses/compact", "/completions", "/batches", "/runs", "/submit_tool_outputs")
    priced_endpoints = (
        *("/images/generations", "/images/edits", "/images/variations", "/videos"),
        *("/audio/speech", "/audio/transcriptions", "/audio/translations", "/fine_tuning/jobs"),
    )
    hosts = (
        *("api.openai.com", "*.api.openai.com", "chatgpt.com", "openrouter.ai", "api.groq.com", "api.mistral.ai"),
        *("codestral.mistral.ai", "api.deepseek.com", "api.x.ai", "api.together.xyz", "api.together.ai"),
        *("api.fireworks.ai", "api.cerebras.ai", "api.perplexity.ai", "api.deepinfra.com", "api.sambanova.ai"),
        *("api.moonshot.ai", "api.moonshot.cn", "api.z.ai", "api.minimax.io", "dashscope*.aliyuncs.com"),
        *("router.huggingface.co", "integrate.api.nvidia.com", "models.github.ai", "ai-gateway.vercel.sh"),
        *("gateway.ai.cloudflare.com", "api.portkey.ai", "*.helicone.ai"),
    )
    user_agents = ("OpenAI/", "Agents/Python", "Agents/JavaScript")
    model_paths = ("/chat/completions",)
    vague_paths = (r"/responses(?:/compact|/input_tokens)?", "/completions", "/embeddings")
    own_paths = (rf"/{OPENAI_RESOURCES}(?:/.*)?",)
    telling_paths = (r"/v1/(?:conversations|vector_stores|uploads|batches|moderations|audio/\w+|images/\w+)",)

    def base_url(self, server: str) -> str:
        return server if urlsplit(server).path else f"{server}/v1"

    def path_of(self, target: str) -> str:
        return super().path_of(target).removeprefix("/v1")


class AzureProvider(Provider):
    """Azure OpenAI: OpenAI's APIs, at an address of the user's own and with a deployment in the URL."""

    name = "azure"
    title = "Azure OpenAI"
    default_url = ""
    url_variable = "AZURE_OPENAI_ENDPOINT"
    key_variable = "AZURE_OPENAI_API_KEY"
    unread_endpoints = OpenAIProvider.unread_endpoints
    priced_endpoints = OpenAIProvider.priced_endpoints
    hosts = (
        *("*.openai.azure.com", "*.openai.azure.us", "*.openai.azure.cn"),
        *("*.cognitiveservices.azure.com", "*.services.ai.azure.com", "*.api.cognitive.microsoft.com"),
    )
    user_agents = ("AzureOpenAI/",)
    model_paths = (r"/openai/deployments/[^/]+/(?:chat/completions|completions|responses|embeddings)",)
    own_paths = (rf"/openai(?:/v1|/deployments/[^/]+)?/{OPENAI_RESOURCES}(?:/.*)?",)

    def base_url(self, server: str) -> str:
        return super().base_url(server.removesuffix(self.path_in(server)))

    def path_in(self, url: str) -> str:
        found = AZURE_API.search(url)
        return found[0] if found else ""

    def url(self, base: str, path: str) -> str:
        return base.removesuffix(self.path_in(base) if path.startswith("/openai/") else "") + path

    def needs_key(self, upstream: str) -> bool:
        return (urlsplit(upstream).hostname or "").endswith(AZURE_HOSTS)

    def credentials(self, environment: Mapping[str, str], dialect: Dialect) -> dict[str, str]:
        return bearer(environment.get("AZURE_OPENAI_AD_TOKEN")) or header("api-key", environment.get(self.key_variable))

    def common_path(self, path: str) -> str:
        return AZURE_INSTALLATION.sub("", path)

    def from_wire(self, path: str, body: Object) -> Object:
        found = AZURE_DEPLOYMENT.search(path)
        return {**body, "model": unquote(found[0])} if found and not body.get("model") else body

    def with_model(self, path: str, model: str) -> str:
        return AZURE_DEPLOYMENT.sub(quote(model, safe=""), path, count=1)

    def error_body(self, message: str) -> Object:
        return DIALECTS["chat"].error_body(message)


class FoundryProvider(Provider):
    """Anthropic's Messages as they are, on Microsoft Foundry."""

    name = "foundry"
    title = "Claude on Microsoft Foundry"
    default_url = ""
    url_variable = "ANTHROPIC_FOUNDRY_BASE_URL"
    host_variable = "ANTHROPIC_FOUNDRY_RESOURCE"
    key_variable = "ANTHROPIC_FOUNDRY_API_KEY"
    beta_header = AnthropicProvider.beta_header
    hosts = AzureProvider.hosts
    user_agents = ("AnthropicFoundry/",)
    vague_paths = AnthropicProvider.vague_paths
    own_paths = (r"/v1/(?:messages|files|skills)(?:/.*)?",)

    def default_for(self, environment: Mapping[str, str]) -> str:
        resource = environment.get(self.host_variable, "")
        return f"https://{resource}.services.ai.azure.com/anthropic" if re.fullmatch(r"[\w-]+", resource) else ""

    def is_default(self, url: str) -> bool:
        return self.needs_key(url)

    def needs_key(self, upstream: str) -> bool:
        return (urlsplit(upstream).hostname or "").endswith(AZURE_HOSTS)

    def base_url(self, server: str) -> str:
        base = super().base_url(server)
        return f"{base}/anthropic" if self.needs_key(base) and not urlsplit(base).path else base

    def credentials(self, environment: Mapping[str, str], dialect: Dialect) -> dict[str, str]:
        key = environment.get(self.key_variable)
        return {"X-Api-Key": key, "api-key": key} if key else {}

    def error_body(self, message: str) -> Object:
        return DIALECTS["anthropic"].error_body(message)


class GeminiProvider(Provider):
    """Google's Gemini API, which names the model and the streaming in the URL."""

    name = "gemini"
    title = "Gemini"
    default_url = "https://generativelanguage.googleapis.com"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variable = "GEMINI_API_KEY"
    sdk = "google.genai"
    unread_endpoints = (":batchGenerateContent", ":generateAnswer", "/interactions")
    priced_endpoints = (":asyncBatchEmbedContent", ":predict", ":predictLongRunning", "/cachedContents")
    hosts = ("generativelanguage.googleapis.com",)
    user_agents = ("google-genai-sdk/",)
    model_paths = (
        r"(?:/v1\w*)?/(?:models|tunedModels)/[^/:]+:(?:generateContent|streamGenerateContent|batchGenerateContent"
        r"|generateAnswer|countTokens|embedContent|batchEmbedContents)",
    )
    vague_paths = (r"/v1\w*/interactions",)
    own_paths = (
        r"(?:/upload|/download)?/v1\w*/(?:models|tunedModels|files|cachedContents|batches|interactions"
        r"|fileSearchStores|openai)(?:[/:].*)?",
    )
    telling_paths = (r"/v1beta/(?:models|files|cachedContents)(?:/.*)?",)

    def base_url(self, server: str) -> str:
        return super().base_url(server).removesuffix("/v1beta")

    def path_for(self, dialect: Dialect, model: str) -> str:
        return self.with_model(f"/v1beta/models/unknown:{WHOLE}", model)

    def credentials(self, environment: Mapping[str, str], dialect: Dialect) -> dict[str, str]:
        key = self._key(environment)
        # Its OpenAI-compatible endpoint takes the key as OpenAI does.
        return header("x-goog-api-key", key) if dialect.provider == self.name else bearer(key)

    def with_key(self, path: str, environment: Mapping[str, str]) -> str:
        return KEY_IN_QUERY.sub(quote(self._key(environment), safe=""), path)

    def _key(self, environment: Mapping[str, str]) -> str:
        return environment.get("GOOGLE_API_KEY") or environment.get(self.key_variable, "")  # in the SDK's order

    def options_of(self, client: Any) -> Any:
        return client._api_client._http_options

    def header_for_agent(self, name: str, value: str, proxy_url: str) -> str:
        # The SDK sends a file's bytes to this path on the host of its base URL, where it would lack the run's token.
        _, upload, rest = value.partition("/upload/")
        return proxy_url + upload + rest if name == "x-goog-upload-url" and upload else value

    def from_wire(self, path: str, body: Object) -> Object:
        return gemini.from_wire(path, body)

    def to_wire(self, path: str, body: Object) -> tuple[str, Object]:
        return gemini.to_wire(path, body)

    def with_model(self, path: str, model: str) -> str:
        found = PATH.search(path.partition("?")[0])
        if found is None:
            return path
        return path[: found.start("model")] + quote(model.removeprefix("models/"), safe="") + path[found.end("model") :]


class OllamaProvider(Provider):
    """Ollama's own API, on the user's machine or in its cloud."""

    name = "ollama"
    title = "Ollama"
    default_url = f"http://127.0.0.1:{OLLAMA_PORT}"
    url_variable = "OLLAMA_HOST"
    key_variable = "OLLAMA_API_KEY"
    unread_endpoints = ("/api/generate",)
    lookups = ("/api/show", "/api/tags", "/api/version")
    hosts = ("ollama.com",)
    user_agents = ("ollama-python/", "ollama-js/")
    vague_paths = ("/api/(?:chat|generate|embed|embeddings)",)
    own_paths = ("/api/(?:tags|show|ps|version|pull)",)

    def address_in(self, value: str) -> str:
        # The server reads the same variable, so it is often ":11434" or "0.0.0.0".
        scheme, _, rest = value.strip().rpartition("://")
        place, slash, path = rest.partition("/")
        place = re.sub(r"^(?:0\.0\.0\.0)?(?=:|$)", "127.0.0.1", place)
        if not scheme and not re.search(r":\d+$", place):
            place += f":{OLLAMA_PORT}"
        return f"{scheme or 'http'}://{place}{slash}{path}"

    def path_of(self, target: str) -> str:
        return super().path_of(target).removeprefix("/v1")

    def needs_key(self, upstream: str) -> bool:
        return urlsplit(upstream).hostname in self.hosts

    def from_wire(self, path: str, body: Object) -> Object:
        return {**body, "stream": True} if body.get("stream") is None else body


class OtherProvider(Provider):
    """Any API that no dialect reads. Its model calls are recorded and played whole, and are no turns."""

    name = OTHER
    title = "another provider"
    default_url = url_variable = key_variable = ""
    hosts = ("api.cohere.com", "api.cohere.ai", "api.voyageai.com", "cloudcode-pa.googleapis.com")
    model_paths = (r"/v1internal:(?:generateContent|streamGenerateContent|countTokens)",)  # Gemini Code Assist
    vague_paths = (r"/v[12]/(?:chat|generate|embed|rerank)",)

    def error_body(self, message: str) -> Object:
        return DIALECTS["chat"].error_body(message)


PROVIDERS: dict[str, Provider] = {
    each.name: each
    for each in (
        AnthropicProvider(),
        OpenAIProvider(),
        GeminiProvider(),
        AzureProvider(),
        OllamaProvider(),
        BedrockProvider(),
        MantleProvider(),
        BedrockOpenAIProvider(),
        ClaudeOnVertex(),
        GeminiOnVertex(),
        FoundryProvider(),
        OtherProvider(),
    )
}
BASE_URLS = {name: provider.default_url for name, provider in PROVIDERS.items() if provider.default_url}
URL_VARIABLES = {variable: name for name, provider in PROVIDERS.items() for variable in provider.url_variables}
# Frameworks take the keys of servers that copy an API from these, and make no call without one.
KEYS_OF_OTHERS = (
    *("AZURE_API_KEY", "OPENROUTER_API_KEY", "GROQ_API_KEY", "MISTRAL_API_KEY", "DEEPSEEK_API_KEY", "XAI_API_KEY"),
    *("TOGETHER_API_KEY", "TOGETHERAI_API_KEY", "FIREWORKS_API_KEY", "CEREBRAS_API_KEY", "MOONSHOT_API_KEY"),
    *("DASHSCOPE_API_KEY", "AI_GATEWAY_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "CO_API_KEY", "COHERE_API_KEY"),
    BedrockProvider.key_variable,
)


def provider_of(exchange: Exchange) -> Provider:
    """The provider of a recorded model call."""
    return PROVIDERS[exchange.provider or DIALECTS[exchange.request.api].provider]


def at_any_server(target: str) -> str:
    """A target without the prefix that Gemini puts before OpenAI's endpoints."""
    return target.replace(" /v1beta/openai/", " /v1/", 1)


# Or the OpenAI Agents SDK would upload a replayed run.
NO_TRACES = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
