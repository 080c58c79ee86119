"""Anthropic, and servers that copy its API."""

import re
from collections.abc import Mapping

from replay.dialects.base import Dialect
from replay.providers.base import Provider, bearer, header

ENDS_IN_A_VERSION = re.compile(r"/v\d\w*$")
UNVERSIONED = ("/messages", "/models", "/files", "/skills")


class AnthropicProvider(Provider):
    name = "anthropic"
    title = "Anthropic"
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    sdk = "anthropic"
    beta_header = "anthropic-beta"
    unread_endpoints = ("/messages/batches", "/complete")

    def credentials(self, environment: Mapping[str, str], dialect: Dialect) -> dict[str, str]:
        return header("X-Api-Key", environment.get(self.key_variable)) | bearer(environment.get("ANTHROPIC_AUTH_TOKEN"))

    def url(self, base: str, path: str) -> str:
        # Anthropic's SDKs put /v1 in the path, and Vercel's expects it in the base URL.
        lacks_version = path.startswith(UNVERSIONED) and not ENDS_IN_A_VERSION.search(base)
        return f"{base}/v1{path}" if lacks_version else base + path
