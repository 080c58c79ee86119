"""The sandbox's network: loopback alone, on which every IPv4 address ends. Its sockets are handed to the proxy."""

import ctypes
import fcntl
import os
import socket
import struct

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
LOOPBACK_INDEX = 1
# From linux/rtnetlink.h
RTM_NEWROUTE, REQUEST_TO_CREATE = 24, 0x405
RT_TABLE_LOCAL, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL, RTA_OIF = 255, 3, 254, 2, 4
SO_ATTACH_FILTER = 26
TCP_FLAGS_AT, SYN, RST = 33, 0x02, 0x04
DNS_PORT = 53


def open_network(proxy_port: int, server_ports: list[int]) -> list[socket.socket]:
    """Gives the name server, the watcher of connections, the proxy's listener, and one for each server's port."""
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    _route_all_to_loopback()
    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind(("127.0.0.1", DNS_PORT))
    addresses = [("127.0.0.1", proxy_port), *(("0.0.0.0", port) for port in server_ports)]
    return [names, _watcher(), *(socket.create_server(address, backlog=1024) for address in addresses)]


def _route_all_to_loopback() -> None:
    """As `ip route add local default dev lo` does. A connection to anywhere is then refused where we can see it."""
    route = struct.pack("8BI", socket.AF_INET, 0, 0, 0, RT_TABLE_LOCAL, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL, 0)
    route += struct.pack("HHI", 8, RTA_OIF, LOOPBACK_INDEX)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as routes:
        routes.send(struct.pack("IHHII", 16 + len(route), RTM_NEWROUTE, REQUEST_TO_CREATE, 1, 0) + route)
        (result,) = struct.unpack_from("i", routes.recv(4096), 16)
    if result:
        raise OSError(-result, os.strerror(-result), "adding a route")


def _watcher() -> socket.socket:
    """A socket that gets the start of each TCP packet which opens, accepts or refuses a connection."""
    load_byte, jump_if_any_bit, keep_bytes = 0x30, 0x45, 0x06
    steps = [(load_byte, 0, 0, TCP_FLAGS_AT), (jump_if_any_bit, 0, 1, SYN | RST), (keep_bytes, 0, 0, 40)]
    steps.append((keep_bytes, 0, 0, 0))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    watcher = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
    watcher.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", len(steps), ctypes.addressof(program)))
    return watcher
