"""Logins to Google Cloud and Azure: the dummy ones of a play, and the real one of the built-in agent.

A client looks for credentials before its first call, and with none it asks the cloud's metadata server. So a play
gives it dummy ones to find first, and answers its request for a token.
"""

import os
import re
import tempfile
import threading
import time
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from replay.apis import DIALECTS
from replay.apis.provider import Provider
from replay.apis.providers import FoundryProvider, provider_of
from replay.apis.vertex import GLOBAL, PLACE, PROJECT, REGION, ClaudeOnVertex, GeminiOnVertex, VertexProvider, valid
from replay.errors import UsageError
from replay.model.entries import Exchange
from replay.model.run import Run
from replay.runner.url_variables import DUMMY_KEY
from replay.secrets.surroundings import command_line, settings_in_env_files
from replay.values import Object, clip, dumps

CREDENTIALS_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
USE_VERTEX = ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE")
SCOPE = "https://www.googleapis.com/auth/cloud-platform"
TOKEN_SECONDS = 3600
FAR_AHEAD = "2999-01-01T00:00:00Z"

OUR_LOGIN = "http://login.replay.invalid/token"
GOOGLE_LOGIN_HOST = re.compile(r"(?:oauth2|sts|www|iamcredentials)(?:\.mtls)?\.googleapis\.com|accounts\.google\.com")
IMPERSONATION = ":generateAccessToken"

_logging_in = threading.Lock()  # forks run side by side


class DummyLogins:
    """What a play gives an agent in place of its logins. It gives nothing for a cloud that the tape has no call to."""

    def __init__(self, tape: Run | None) -> None:
        self._paths: dict[str, str] = {}  # of a request to each provider, with a project if any has one
        for each in tape.all(Exchange) if tape else ():
            name = provider_of(each).name if each.request.is_model_call else each.request.settings["provider"]
            if not PLACE.search(self._paths.get(name, "")):
                self._paths[name] = each.path or ""
        self._on_vertex = [each for each in (GeminiOnVertex, ClaudeOnVertex) if each.name in self._paths]

    def variables(self, ours: Mapping[str, str], folder: Path) -> dict[str, str]:
        """What to set beside the variables that are `ours` already. A file may be written to `folder`."""
        if not self._on_vertex and FoundryProvider.name not in self._paths:
            return {}
        environment = {**dict(settings_in_env_files(command_line())), **os.environ, **ours}
        missing = {name: value for name, value in self._settings(environment).items() if not environment.get(name)}
        if self._on_vertex:
            with tempfile.NamedTemporaryFile("w", suffix=".json", dir=folder, delete=False) as file:
                file.write(dumps(_dummy_credentials()))
            missing |= {CREDENTIALS_FILE: file.name, "NO_GCE_CHECK": "true", "METADATA_SERVER_DETECTION": "none"}
        if FoundryProvider.name in self._paths:
            # DefaultAzureCredential then asks only this address, as it would on App Service.
            only = {"AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential"}
            missing |= only | {"IDENTITY_ENDPOINT": OUR_LOGIN, "IDENTITY_HEADER": DUMMY_KEY}
        return missing

    def _settings(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Those without which a client cannot be made, as they were in the recording."""
        settings: dict[str, str] = {}
        for provider in self._on_vertex:
            if place := PLACE.search(self._paths[provider.name]):
                project = valid(PROJECT, place["project"]) or "replay"
                settings |= dict.fromkeys((provider.project_variable, GeminiOnVertex.project_variable), project)
                settings[provider.host_variable] = valid(REGION, place["region"]) or GLOBAL
            elif provider is GeminiOnVertex:
                settings[GeminiOnVertex.express_key_variable] = DUMMY_KEY
        only_on_vertex = GeminiOnVertex.name in self._paths and "gemini" not in self._paths
        if only_on_vertex and not any(map(environment.get, USE_VERTEX)):
            settings[USE_VERTEX[0]] = "true"
        if FoundryProvider.name in self._paths and not environment.get(FoundryProvider.url_variable):
            settings[FoundryProvider.host_variable] = "replay"
        return settings

    def are_answered_at(self, host: str) -> bool:
        return bool(self._on_vertex and GOOGLE_LOGIN_HOST.fullmatch(host))

    def answer(self, url: str, from_google_library: bool) -> Object | None:
        """The token for a request that asks for one. `url` has no query."""
        is_googles = self.are_answered_at(urlsplit(url).hostname or "") or (self._on_vertex and from_google_library)
        if url != OUR_LOGIN and not (is_googles and url.endswith(("/token", IMPERSONATION))):
            return None
        if url.endswith(IMPERSONATION):
            return {"accessToken": DUMMY_KEY, "expireTime": FAR_AHEAD}
        times = {"expires_in": TOKEN_SECONDS, "expires_on": str(int(time.time()) + TOKEN_SECONDS)}
        return {"access_token": DUMMY_KEY, "token_type": "Bearer", "resource": "replay", **times}


def _dummy_credentials() -> Object:
    """A user's, with a token that needs no renewal. Some agents read the file as a service account's, so it is both."""
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    user = dict.fromkeys(("client_id", "client_secret", "refresh_token", "token"), DUMMY_KEY) | {"expiry": FAR_AHEAD}
    account = {"client_email": "replay@replay.invalid", "private_key": pem.decode(), "token_uri": OUR_LOGIN}
    return {"type": "authorized_user", "project_id": "replay", **user, **account}


def with_login(provider: Provider, upstream: str) -> Mapping[str, str]:
    """The built-in agent's environment, with a token from Google's default credentials where it needs one."""
    if not isinstance(provider, VertexProvider) or provider.credentials(os.environ, DIALECTS["gemini"]):
        return os.environ
    if not provider.needs_key(upstream) and not os.environ.get(CREDENTIALS_FILE):
        return os.environ  # a server of the user's own gets no login that was only found
    advice = f"a fork calls {provider.title}, so set {provider.key_variable}"
    try:
        auth, transport = import_module("google.auth"), import_module("google.auth.transport.requests")
    except ImportError:
        if not provider.needs_key(upstream):
            return os.environ
        raise UsageError(f"{advice}, or run pip install 'spiral-replay[vertex]' to use your login") from None
    try:
        with _logging_in:
            credentials = _default_credentials(os.environ.get(CREDENTIALS_FILE))
            if not credentials.valid:
                credentials.refresh(transport.Request())
    except auth.exceptions.GoogleAuthError as error:
        cause = clip(" ".join(str(error).split()), 200)
        raise UsageError(f"{advice}, or run gcloud auth application-default login ({cause})") from None
    return {**os.environ, provider.key_variable: credentials.token}


@cache
def _default_credentials(file: str | None) -> Any:
    """Finding them is slow, so they are kept for as long as the same file is named."""
    return import_module("google.auth").default(scopes=[SCOPE])[0]
