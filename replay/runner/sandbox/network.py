"""The sandbox's network, as the proxy serves it: where each connection was meant to go, and which were stopped."""

import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address

from replay.runner.own_proxy import DEFAULT_PORTS, Origin

FIRST_ADDRESS, MOST_NAMES = IPv4Address("198.18.0.1"), 100_000  # a range that is set aside for tests of networks
ACCEPTED, REFUSED = 0x12, 0x14  # TCP's flags in the answer to a new connection
DNS_HEADER_BYTES = 12
ASKS_FOR_IPV4 = b"\0\1\0\1"


class InnerNetwork:
    """Each name that the agent looks up gets an address of its own, by which we know its connections."""

    def __init__(self, control: socket.socket, sockets: Sequence[socket.socket], servers: Sequence[Origin]) -> None:
        self._control, self.sockets = control, sockets
        self.name_server, self.watcher, self.proxy_listener, *self.server_listeners = sockets
        for each in sockets:
            each.setblocking(False)
        self._our_ports = {each.getsockname()[1] for each in (self.proxy_listener, *self.server_listeners)}
        self._local_names = {server.port: server.host for server in servers if server.is_loopback}
        self._addresses: dict[str, IPv4Address] = {}  # by name
        self._names: dict[str, str] = {}  # by address
        self._tried: dict[Origin, None] = {}  # a set that keeps its order
        self._own_ports: set[int] = set()  # where one of the agent's own servers has answered

    def answer_look_up(self) -> None:
        """Answer one DNS question, as in RFC 1035."""
        with suppress(OSError, IndexError, UnicodeError):
            query, client = self.name_server.recvfrom(512)
            labels, at = [], DNS_HEADER_BYTES
            while length := query[at]:
                labels.append(query[at + 1 : at + 1 + length].decode("ascii").lower())
                at += 1 + length
            question, answer = query[DNS_HEADER_BYTES : at + 5], b""
            if question.endswith(ASKS_FOR_IPV4) and len(self._names) < MOST_NAMES:
                name = ".".join(labels)
                address = self._addresses.setdefault(name, FIRST_ADDRESS + len(self._addresses))
                self._names[str(address)] = name
                answer = b"\xc0\x0c" + ASKS_FOR_IPV4 + struct.pack("!IH", 60, 4) + address.packed
            head = query[:2] + struct.pack("!5H", 0x8180, 1, bool(answer), 0, 0)
            self.name_server.sendto(head + question + answer, client)

    def watch_connections(self) -> None:
        """Note the connections that were refused inside since the last call."""
        with suppress(OSError):
            while packet := self.watcher.recv(40):
                address, port, sequence, flags = struct.unpack_from("!12x4s4xH2xI5xB", packet)
                if flags == REFUSED and sequence == 0:  # with another number, it breaks off one that was open
                    self.stop(self._server_at(socket.inet_ntoa(address), port))
                elif flags == ACCEPTED and port not in self._our_ports:
                    self._own_ports.add(port)

    def meant_for(self, accepted: socket.socket) -> Origin:
        """The server that a client, which came to one of the `server_listeners`, thinks it has reached."""
        return self._server_at(*accepted.getsockname())

    def _server_at(self, address: str, port: int) -> Origin:
        host = self._local_names.get(port, address) if address == "127.0.0.1" else self._names.get(address, address)
        return Origin("http" if port == DEFAULT_PORTS["http"] else "https", host, port)

    def may_be_inside(self, server: Origin) -> bool:
        """Whether this could be a server that the agent has started."""
        return server.is_loopback and server.port not in self._our_ports

    def new_socket(self, family: int) -> socket.socket:
        """A TCP socket that belongs to the sandbox's network."""
        self._control.send(bytes([family]))
        _, descriptors, _, _ = socket.recv_fds(self._control, 1, 1)
        if not descriptors:
            raise ConnectionRefusedError("the sandbox gave no socket")
        made = socket.socket(fileno=descriptors[0])
        made.set_inheritable(False)
        made.setblocking(False)
        return made

    def stop(self, server: Origin) -> None:
        self._tried[server] = None

    def reached(self, server: Origin) -> None:
        self._own_ports.add(server.port)

    def stopped(self) -> tuple[str, ...]:
        """The addresses that the agent tried in vain. A server of its own that was only slow to start is not one."""
        self.watch_connections()
        outside = [each for each in self._tried if not (each.is_loopback and each.port in self._own_ports)]
        by_proxy = {each.port for each in outside if each.is_loopback and each.host != "127.0.0.1"}
        twice = {Origin("https", "127.0.0.1", port) for port in by_proxy}  # the watcher saw the proxy try these
        return tuple(dict.fromkeys(each.name for each in outside if each not in twice))
