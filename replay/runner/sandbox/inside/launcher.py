"""The two processes between `replay` and a sandboxed agent.

The first makes the namespaces, and passes on signals and the exit status. The second is process 1 inside them, which
builds the sandbox and starts the agent. When it ends, Linux ends all that is left inside, and the mounts go too.
"""

import _thread
import marshal
import os
import signal
import socket
import time

from . import kernel
from .changes import apply_changes
from .mounts import enter_layered_root
from .sockets import open_network

PASSED_ON = (signal.SIGTERM, signal.SIGHUP)
WAITED_FOR = {*PASSED_ON, signal.SIGINT, signal.SIGQUIT, signal.SIGCHLD}
FAILED = 125


def main(control_descriptor: int, order_descriptor: int) -> None:
    """`replay` has written an order, and waits on the control socket to hear how it went."""
    control = socket.socket(fileno=control_descriptor)
    control.set_inheritable(False)
    with open(order_descriptor, "rb") as file:
        order = marshal.load(file)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # until the agent runs, any signal ends the sandbox
    try:
        _enter_namespaces()
        has_started, starting = os.pipe()
        if process_1 := os.fork():
            control.close()
            os.close(starting)
            os.read(has_started, 1)
            os._exit(_wait_outside(process_1))
        kernel.end_with_parent(signal.SIGKILL)
        agent = _start(control, **order)
    except OSError as error:
        control.send(marshal.dumps({"tried": error.filename, "errno": error.errno}))
        os._exit(FAILED)
    os.close(starting)
    _thread.start_new_thread(_serve, (control,))
    os._exit(_wait_inside(agent) if agent else 0)


def _enter_namespaces() -> None:
    """The user stays who they are."""
    user, group = os.geteuid(), os.getegid()
    if user == 0:
        _enter_with_all_ids()
    else:
        kernel.enter_new_namespaces()
    for kind, own in (("uid", user), ("gid", group)):
        if not _read(f"/proc/self/{kind}_map"):
            _write("/proc/self/setgroups", "deny")
            _write(f"/proc/self/{kind}_map", f"{own} {own} 1")


def _enter_with_all_ids() -> None:
    """Root keeps its say over other users' files only if a process that stays outside maps their ids."""
    has_entered, entering = os.pipe()
    if (mapper := os.fork()) == 0:
        try:
            os.close(entering)
            os.read(has_entered, 1)
            for name in ("uid_map", "gid_map"):
                ranges = map(str.split, _read(f"/proc/self/{name}").splitlines())
                _write(f"/proc/{os.getppid()}/{name}", "".join(f"{at} {at} {count}\n" for at, _, count in ranges))
        finally:
            os._exit(0)
    try:
        kernel.enter_new_namespaces()
    finally:
        os.close(entering)
        os.waitpid(mapper, 0)


def _start(
    control: socket.socket,
    command: list[str],
    folder: str,
    writable: list[str],
    proxy_port: int,
    ports: list[int],
    changes: tuple[list[str], list[str], dict[str, tuple[bytes, bool]]],
) -> int | None:
    """Build the sandbox, start the agent, and hand `replay` its ends. Gives the agent's id. A probe has no agent."""
    began = time.time_ns()
    sockets = open_network(proxy_port, ports)
    layers = enter_layered_root(folder, writable)
    apply_changes(*changes)
    descriptors = [layers, os.open("/proc", os.O_RDONLY), *(each.detach() for each in sockets)]
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {*WAITED_FOR, *map(_relayed, PASSED_ON)})
    agent = None
    if command:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        agent = os.posix_spawnp(command[0], command, os.environ, setsigmask=blocked, setsigdef=ignored_by_python)
    socket.send_fds(control, [marshal.dumps({"began": began})], descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    return agent


def _serve(control: socket.socket) -> None:
    """Give `replay` a socket inside whenever it names an address family, and end the sandbox when it has gone."""
    try:
        while family := control.recv(1):
            try:
                with socket.socket(family[0]) as fresh:
                    socket.send_fds(control, [family], [fresh.fileno()])
            except OSError:  # such as a kernel without IPv6
                control.send(family)
    finally:
        os._exit(FAILED)


def _wait_outside(process_1: int) -> int:
    """A signal to our process group reaches the agent by itself. `replay` sends it so if we lead the group."""
    signal.pthread_sigmask(signal.SIG_BLOCK, WAITED_FOR)
    while (status := _reap(process_1)) is None:
        number = signal.sigwait(WAITED_FOR)
        if number in PASSED_ON and os.getpgrp() != os.getpid():
            os.kill(process_1, _relayed(number))
    return status


def _wait_inside(agent: int) -> int:
    meanings = {_relayed(number): number for number in PASSED_ON}
    while (status := _reap(agent)) is None:
        if meant := meanings.get(signal.sigwait({signal.SIGCHLD, *meanings})):
            os.kill(agent, meant)
    return status


def _relayed(number: int) -> int:
    """The signal that asks process 1 to pass this one on, since it also gets those to the whole group."""
    return signal.SIGRTMIN + number


def _reap(child: int) -> int | None:
    """Clear away the children that have ended. Gives this one's status, as a shell would, if it is among them."""
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if not ended:
            return None


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()


def _write(path: str, text: str) -> None:
    try:
        with open(path, "w") as file:
            file.write(text)
    except OSError as error:
        raise OSError(error.errno, error.strerror, "mapping the user") from None
