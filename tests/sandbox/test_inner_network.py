"""The sandbox's name server, on a plain loopback socket."""

import socket
import struct
from contextlib import ExitStack, contextmanager

from hypothesis import given
from hypothesis import strategies as st

from replay.runner.sandbox.network import InnerNetwork

NAMES = st.from_regex(r"[a-zA-Z0-9-]{1,20}(\.[a-zA-Z0-9-]{1,20}){0,3}", fullmatch=True)
IPV4, IPV6 = 1, 28


@contextmanager
def name_server():
    """Gives a function that sends a packet to it, and returns the reply, or None."""
    with ExitStack() as opened:
        client, server, unused = (opened.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(3))
        server.bind(("127.0.0.1", 0))
        network = InnerNetwork(unused, [server, unused, unused], [])
        server.settimeout(5)
        client.settimeout(5)

        def ask(packet, is_answered=True):
            client.sendto(packet, server.getsockname())
            network.answer_look_up()
            return client.recv(1024) if is_answered else None

        yield ask


def query(name, kind):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack("!6H", 77, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


@given(st.lists(NAMES, min_size=1, max_size=5))
def test_each_name_has_one_address_of_its_own_and_none_for_ipv6(names):
    addresses = {}
    with name_server() as ask:
        for name in names + [name.swapcase() for name in names]:
            asked = query(name, IPV4)
            reply = ask(asked)
            assert struct.unpack_from("!4H", reply) == (77, 0x8180, 1, 1)
            assert reply[12 : len(asked)] == asked[12:]
            assert addresses.setdefault(name.lower(), reply[-4:]) == reply[-4:]
            assert struct.unpack_from("!4H", ask(query(name, IPV6))) == (77, 0x8180, 1, 0)
    assert len(set(addresses.values())) == len(addresses)


@given(NAMES, st.data())
def test_a_question_that_is_cut_short_is_dropped_and_the_next_is_answered(name, data):
    whole = query(name, IPV4)
    with name_server() as ask:
        ask(whole[: data.draw(st.integers(0, len(whole) - 5))], is_answered=False)
        assert socket.inet_ntoa(ask(whole)[-4:]) == "198.18.0.1"
