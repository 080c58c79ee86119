"""The connections that the proxy makes for a sandboxed agent. None leaves the sandbox."""

import asyncio
import errno
import os
import socket
import ssl
from contextlib import suppress

from replay.runner.certificates import trusting_only
from replay.runner.dialing import Dialer
from replay.runner.own_proxy import Origin
from replay.runner.sandbox.network import InnerNetwork
from replay.runner.wire import Wire

LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}


class InnerDialer(Dialer):
    """Reaches the servers that the agent has started inside, and refuses all others."""

    def __init__(self, network: InnerNetwork) -> None:
        super().__init__({})
        self._network = network

    def _proxy_for(self, server: Origin) -> None:
        return None

    def _trust_in(self, server: Origin, for_model: bool) -> ssl.SSLContext:
        return trusting_only(None)  # the server is the agent's own, and its certificate may exist only inside

    async def tunnel(self, server: Origin, for_model: bool = False) -> Wire:
        if self._network.may_be_inside(server):
            for family, address in LOOPBACK.items():
                with suppress(OSError):
                    wire = await self._connect(family, (address, server.port))
                    self._network.reached(server)
                    return wire
        self._network.stop(server)
        raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))

    async def _connect(self, family: int, address: tuple[str, int]) -> Wire:
        inside = self._network.new_socket(family)
        try:
            await asyncio.get_running_loop().sock_connect(inside, address)
        except BaseException:
            inside.close()
            raise
        return Wire(inside)
