"""How one of the agent's Python clients would have reached its server, which the proxy then does in its place."""

import asyncio
import socket
import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from replay.runner.certificates import trusting_as
from replay.runner.dialing import Dialer
from replay.runner.own_proxy import OUR_USER, Origin
from replay.runner.wire import Wire


class ClientWay(NamedTuple):
    """What the hook found in a client."""

    heeds_the_run: bool = False  # it takes its proxy from the variables that the run has replaced
    proxy: str | None = None
    proxy_headers: Sequence[tuple[str, str]] = ()
    socket: str | None = None  # the path of a Unix socket
    verifies: bool = True
    checks_name: bool = True
    ca_text: str | None = None
    ca_file: str | None = None
    ca_folder: str | None = None
    certificate: tuple[str, str | None, str | None] | None = None  # its file, its key's file and their password


class ClientDialer(Dialer):
    """Reaches servers through a client's own proxy, and with its certificates beside those of the environment."""

    def __init__(self, environment: Mapping[str, str], way: ClientWay) -> None:
        super().__init__(environment)
        self._way = way
        self._proxy_headers = [(name, value) for name, value in way.proxy_headers]

    def _proxy_for(self, server: Origin) -> SplitResult | None:
        users = super()._proxy_for(server)
        if self._way.heeds_the_run or (users and users.username == OUR_USER and not self._way.socket):
            return users  # a replay around this one must see all that passes
        return urlsplit(self._way.proxy) if self._way.proxy else None

    def _trust_in(self, server: Origin, for_model: bool) -> ssl.SSLContext:
        return self._trust

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        """A context does not list the authorities that it has from the system, so those always count."""
        way, context = self._way, trusting_as(self._environment)
        if way.ca_file or way.ca_folder:
            context.load_verify_locations(way.ca_file, way.ca_folder)
        if way.ca_text:
            with suppress(ssl.SSLError):  # one that is damaged vouches for nobody
                context.load_verify_locations(cadata=way.ca_text)
        if way.certificate:
            file, key_file, password = way.certificate
            context.load_cert_chain(file, key_file, password or "")  # with None, OpenSSL would ask at the terminal
        context.check_hostname = way.verifies and way.checks_name
        if not way.verifies:
            context.verify_mode = ssl.CERT_NONE
        return context

    async def tunnel(self, server: Origin, for_model: bool = False) -> Wire:
        if self._way.socket is None:
            return await super().tunnel(server, for_model)
        plain = socket.socket(socket.AF_UNIX)
        try:
            plain.setblocking(False)
            await asyncio.get_running_loop().sock_connect(plain, self._way.socket)
        except BaseException:
            plain.close()
            raise
        return Wire(plain)
