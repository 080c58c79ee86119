"""Which connections of a run the proxy reads, and what the user is told of the others."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from urllib.parse import urlsplit

from replay.apis.providers import PROVIDERS, URL_VARIABLES
from replay.apis.routing import Server, is_model_host
from replay.engine.plan import Plan
from replay.runner.cloud_logins import DummyLogins
from replay.runner.own_proxy import Origin
from replay.runner.upstream import recorded_servers
from replay.secrets.surroundings import command_line, settings_in_env_files
from replay.values import clip

# A setting names a model's server if its name or its URL suggests so. Others may be for tools that do not trust us.
MODEL_SETTING = re.compile(
    r"LLM|OPENAI|ANTHROPIC|CLAUDE|GEMINI|VERTEX|BEDROCK|FOUNDRY|OLLAMA|OPENROUTER|MISTRAL|GROQ|DEEPSEEK|CODEX|INFERENCE"
    r"|(?:^|_)(?:AI|GPT|MODELS?|CHAT|COMPLETIONS?|GATEWAY|API_BASE)(?:_|$)|^(?:API_)?(?:BASE_?URL|URL|ENDPOINT)$",
    re.IGNORECASE,
)
MODEL_URL = re.compile(r"/(?:v1\w*|openai|anthropic|chat/completions|v1/messages|v1/responses)/?$")
MOST_LISTED = 20


class Hosts:
    """A live run reads TLS only where a model call may be. A play reads all, unless its tools are live."""

    def __init__(self, plan: Plan, environment: Mapping[str, str], model_hosts: Iterable[str]) -> None:
        """`environment` is the user's own, and `model_hosts` are those of --model-host."""
        self.environment = environment
        self.logins = DummyLogins(None if plan.calls_model else plan.tape)
        self._plan = plan
        self._settings = [
            (name, PROVIDERS[URL_VARIABLES[name]].address_in(value) if value and name in URL_VARIABLES else value)
            for name, value in (*environment.items(), *settings_in_env_files(command_line()))
        ]
        self._patterns = {each.replace("[", "[[]") for each in model_hosts}
        self._reported: set[str] = set()
        self.contacted: dict[str, None] = {}  # this and the next two are sets that keep their order
        self.unread: dict[str, None] = {}
        self._notes: dict[str, None] = {}

    @property
    def reads_all(self) -> bool:
        return not self._plan.calls_model and self._plan.tools != "live"

    def reads(self, server: Origin) -> bool:
        if self.reads_all or server.address in self._reported or server.address in self._named:
            return True
        given = (fnmatchcase(server.address, each + port) for each in self._patterns for port in ("", ":*"))
        return any(given) or is_model_host(server.host) or self.logins.are_answered_at(server.host)

    def may_go_unread(self, server: Origin) -> bool:
        """Whether what we cannot read may go to this server. From a sandbox, it gets no further than the sandbox."""
        return self._plan.calls_model or self._plan.sandboxed or not self.reads(server)

    def add(self, server: Origin) -> None:
        """Read this server's connections from now on."""
        self._reported.add(server.address)

    @cached_property
    def servers(self) -> set[Server]:
        """Where providers' APIs are known to be. The proxy adds each that a model call goes to."""
        named = [(URL_VARIABLES[name], url) for name, url in self._settings if name in URL_VARIABLES]
        return {Server(provider, url) for provider, url in named if _origin_of(url)}

    @cached_property
    def _named(self) -> set[str]:
        """The addresses that the settings or the recording name."""
        settings = (
            url
            for name, url in self._settings
            if _origin_of(url)
            and (name in URL_VARIABLES or MODEL_SETTING.search(name) or MODEL_URL.search(urlsplit(url).path))
        )
        recorded = [server.base for server in recorded_servers(self._plan.tape)] if self._plan.tape else []
        return {origin.address for origin in origins_of((*settings, *recorded))}

    def distrusted(self, server: Origin) -> None:
        self._note(
            f"A client broke off its connection to {clip(server.name)}, most likely because it does not trust replay's "
            "certificate. Have it trust the file in REPLAY_CA"
            + (", or give --tools live to let tools connect unread." if self.reads_all else ".")
        )

    def refused(self, server: Origin, what: str) -> None:
        remedy = " Give --tools live to let tools connect unread." if self.reads_all else ""
        self._note(f"The play refused {what} to {clip(server.name)}, since it could hide a model call.{remedy}")

    def not_reached(self, server: Origin, cause: str) -> None:
        self._note(f"A request to {clip(server.name)} was not passed on: {cause}.")

    def passed_unread(self, server: Origin, what: str) -> None:
        if self._plan.sandboxed:
            return
        self.unread[server.name] = None
        if self.reads(server):
            self._note(f"Model calls in {what} to {clip(server.name)}, if any, were neither recorded nor guarded.")

    def _note(self, note: str) -> None:
        if len(self._notes) < MOST_LISTED:
            self._notes[note] = None

    def notes(self) -> list[str]:
        """What the report says."""
        if self._plan.calls_model or not self.unread:
            return list(self._notes)
        unread = f"Connections to {listed(self.unread)} went through unread, so a model call there would be live."
        return [*self._notes, unread]

    def advice(self) -> str:
        """What to tell a user whose agent made no model call that we saw."""
        if not self.contacted:
            return "Nothing came to the proxy: if the agent did call a model, its client must heed HTTPS_PROXY"
        remedy = "If one serves the model, name it with --model-host HOST" if self.unread else "None got a model call"
        return f"The agent contacted {listed(self.contacted)}. {remedy}"


def listed(names: Iterable[str]) -> str:
    shown = [clip(name) for name in names]
    more = f" and {len(shown) - MOST_LISTED} more" if len(shown) > MOST_LISTED else ""
    return ", ".join(shown[:MOST_LISTED]) + more


def origins_of(urls: Iterable[str]) -> set[Origin]:
    """The servers of those URLs that are valid."""
    return {origin for origin in map(_origin_of, urls) if origin}


def _origin_of(url: str) -> Origin | None:
    try:
        return Origin.of(url.strip())
    except ValueError:
        return None
