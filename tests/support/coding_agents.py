"""Real coding agents, each in a copy of its own, for tests that run in a network namespace with only loopback."""

import fcntl
import functools
import os
import re
import socket
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock

from environments import node_modules_with
from harness import KEY, ROOT
from scripted_model import call

INSIDE = "TEST_HAS_ONLY_LOOPBACK"
BEFORE_FIXTURES = dict(os.environ)  # a fixture may name a mock as the proxy, and no package comes through that
LEFT_OUTSIDE = re.compile(r"^PYTEST_XDIST|_proxy$", re.IGNORECASE)
SET_INTERFACE_FLAGS, UP = 0x8914, 1


def with_only_loopback(*installs):
    """Have a test run itself again, with all its fixtures, where there is no network. `installs` are called before."""

    def decorate(test):
        @functools.wraps(test)
        def isolated(**fixtures):
            if INSIDE in os.environ:
                assert [name for _, name in socket.if_nameindex()] == ["lo"]
                return test(**fixtures)
            with mock.patch.dict(os.environ, BEFORE_FIXTURES, clear=True):
                for install in installs:
                    install()
            name = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
            environment = {key: value for key, value in BEFORE_FIXTURES.items() if not LEFT_OUTSIDE.search(key)}
            done = subprocess.run(
                ["unshare", "--map-root-user", "--net", sys.executable, "-m", "coding_agents", name],
                cwd=ROOT,
                env=environment | {INSIDE: "1", "PYTHONPATH": os.environ["PYTHONPATH"]},
                capture_output=True,
                text=True,
                timeout=300,
            )
            assert done.returncode == 0, done.stdout + done.stderr
            return None

        return isolated

    return decorate


class Codex:
    """Codex with its built-in provider, a home of its own, a dummy key and no telemetry."""

    SETTINGS = ("check_for_update_on_startup=false", "analytics.enabled=false", "feedback.enabled=false")
    UNUSED = ("plugins", "apps")  # these fetch catalogues

    @staticmethod
    def install():
        return node_modules_with("@openai/codex@0.177.4") / ".bin" / "codex"

    def __init__(self, monkeypatch, home):
        self.home = Path(home)
        (self.home / ".codex").mkdir(parents=True)
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("CODEX_HOME", str(self.home / ".codex"))
        monkeypatch.setenv("CODEX_API_KEY", KEY)
        monkeypatch.delenv("OPENAI_BASE_URL")

    def command(self, task, url):
        settings = (*self.SETTINGS, *(f"features.{name}=false" for name in self.UNUSED), f'openai_base_url="{url}"')
        options = [word for setting in settings for word in ("--config", setting)]
        return [self.install(), "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", *options, task]

    def logs(self):
        return sorted(self.home.glob(".codex/sessions/*/*/*/*.jsonl"))

    @staticmethod
    def shell(command):
        """The call by which a model has this agent run a shell command."""
        return call("exec") | {"input": f"text(await tools.exec_command({{cmd: {command!r}}}))"}


if __name__ == "__main__":  # in the new namespace, where loopback is down at first
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    os.execv(sys.executable, [sys.executable, "-m", "pytest", "-q", "-m", "", "-p", "no:cacheprovider", *sys.argv[1:]])
