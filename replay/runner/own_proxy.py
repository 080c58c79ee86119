"""The user's own proxy, which stays on the way to every server that it was on before."""

import base64
import ipaddress
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

OUR_USER = "replay"  # in the address of our proxy, whose password is the run's token
DEFAULT_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    """A server's scheme, host and port."""

    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> "Origin":
        """Raises a ValueError unless the URL is HTTP's and has a host."""
        parts = urlsplit(url)
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname:
            raise ValueError("no HTTP address")
        return cls(parts.scheme, parts.hostname.encode("idna").decode(), parts.port or DEFAULT_PORTS[parts.scheme])

    @property
    def address(self) -> str:
        """Such as example.com:443."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def name(self) -> str:
        """The address without a port that goes without saying."""
        return self.address.removesuffix(f":{DEFAULT_PORTS[self.scheme]}")

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.name}"

    @property
    def is_loopback(self) -> bool:
        with suppress(ValueError):
            address = ipaddress.ip_address(self.host)
            return address.is_loopback or address.is_unspecified
        return f".{self.host}".endswith(".localhost")


def own_proxy_for(server: Origin, environment: Mapping[str, str]) -> SplitResult | None:
    """The proxy that HTTPS_PROXY and the like put before a server, or on macOS the system's settings."""
    given = _variable(environment, f"{server.scheme}_proxy") or _variable(environment, "all_proxy")
    if not given and sys.platform == "darwin":
        from urllib import request

        if not request.proxy_bypass_macosx_sysconf(server.host):  # type: ignore[attr-defined]
            given = request.getproxies_macosx_sysconf().get(server.scheme, "")  # type: ignore[attr-defined]
    exceptions = _variable(environment, "no_proxy").lower().replace(",", " ").split()
    if not given or any(_covers(exception, server) for exception in exceptions):
        return None
    proxy = urlsplit(given if "://" in given else f"http://{given}")
    # A replay around this one must see all that passes, and to any other proxy loopback is another machine.
    return None if server.is_loopback and proxy.username != OUR_USER else proxy


def basic_login(address: SplitResult) -> str | None:
    """The value of a header that logs in with the user and password in a URL."""
    if address.username is None:
        return None
    return "Basic " + base64.b64encode(unquote(f"{address.username}:{address.password or ''}").encode()).decode()


def _variable(environment: Mapping[str, str], name: str) -> str:
    return environment.get(name, environment.get(name.upper(), "")).strip()


def _covers(exception: str, server: Origin) -> bool:
    """Whether an entry of NO_PROXY is for this server: a name with those below it, perhaps a port, or a network."""
    with suppress(ValueError):
        return ipaddress.ip_address(server.host) in ipaddress.ip_network(exception.strip("[]"), strict=False)
    ending = "." + exception.rpartition("://")[2].lstrip("*.")
    return exception == "*" or f".{server.host}".endswith(ending) or f".{server.address}".endswith(ending)
