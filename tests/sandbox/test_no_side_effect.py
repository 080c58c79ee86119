"""A Node agent whose MCP server acts on the world in four ways, and its plays, which must not."""

import json
import os
import shutil
import signal
import socketserver
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from environments import node_modules_with
from harness import ROOT, replay
from namespaces import WITHOUT_NAMESPACES, as_ordinary_user, as_root
from scripted_model import call, say

pytestmark = pytest.mark.outside


class Counting(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.connections += 1
        self.request.recv(65536)
        with suppress(OSError):
            self.request.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")


class World(ExitStack):
    """A file outside the folder, a mock, a Unix socket, and the daemons that bear our mark."""

    def __init__(self, folder):
        super().__init__()
        self.file, self.mark = folder / "outbox.txt", f"daemon-of-{folder}"
        self.mock = self._serving(socketserver.TCPServer(("127.0.0.1", 0), Counting))
        self.socket = self._serving(socketserver.UnixStreamServer("../s", Counting))
        self.address = f"127.0.0.1:{self.mock.server_address[1]}"
        self.arguments = [str(self.file), f"http://{self.address}/send", "../s", self.mark]
        self.callback(lambda: [os.killpg(daemon.pid, signal.SIGKILL) for daemon in self.daemons()])

    def _serving(self, server):
        server.connections = 0
        threading.Thread(target=self.enter_context(server).serve_forever, args=[0.01]).start()
        self.callback(server.shutdown)
        return server

    def daemons(self):
        return [each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [])[3:] == [self.mark]]

    def effects(self):
        return self.file.read_text().count("sent"), self.mock.connections, self.socket.connections, len(self.daemons())


def test_a_node_agent_with_an_mcp_server_plays_with_none_of_its_four_effects(model, tmp_path):
    model.brain = lambda seen: [say("It is sent.")] if seen.steps else [call("send")]
    Path("node_modules").symlink_to(node_modules_with("@anthropic-ai/sdk", "@modelcontextprotocol/sdk@1", "zod"))
    for name in ("with_node_mcp.mjs", "mcp_side_effects.mjs"):
        shutil.copy(ROOT / "tests" / "agents" / name, name)
    with World(tmp_path) as world:
        agent = ["--", "node", "with_node_mcp.mjs", "mcp_side_effects.mjs", *world.arguments]
        play = [sys.executable, "-m", "replay", "play", "run.jsonl", "--json", *agent]
        assert "fulfilled fulfilled fulfilled fulfilled" in replay(["record", "-o", "run.jsonl", *agent]).stderr
        assert world.effects() == (1, 1, 1, 1)

        refused = subprocess.run([*WITHOUT_NAMESPACES, *play], capture_output=True, text=True)
        assert refused.returncode == 2, refused.stderr
        assert "user namespaces are turned off" in refused.stderr
        assert "fulfilled" not in refused.stderr
        assert world.effects() == (1, 1, 1, 1)

        for user in (as_root, lambda: as_ordinary_user(tmp_path)):
            played = subprocess.run([*user(), *play], capture_output=True, text=True)
            assert played.returncode == 0, played.stderr
            assert "fulfilled rejected rejected fulfilled" in played.stderr  # the tool did run, and tried all four
            assert "It is sent." in played.stderr
            assert world.effects() == (1, 1, 1, 1)
            assert world.address in played.stdout
            assert json.dumps(str(world.file)) in played.stdout
    assert len(model.seen) == 2
