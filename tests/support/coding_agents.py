"""Real coding agents, each in a copy of its own, for tests that run in a network namespace with only loopback."""

import fcntl
import functools
import json
import os
import re
import socket
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

from environments import node_modules_with, python_with
from harness import KEY, ROOT
from scripted_model import call, say

INSIDE = "TEST_HAS_ONLY_LOOPBACK"
BEFORE_FIXTURES = dict(os.environ)  # a fixture may name a mock as the proxy, and no package comes through that
LEFT_OUTSIDE = re.compile(r"^PYTEST_XDIST|_proxy$", re.IGNORECASE)
SET_INTERFACE_FLAGS, UP = 0x8914, 1
QUIET = {  # settings of Gemini CLI, which Qwen Code shares
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


def with_only_loopback(*installs):
    """Have a test run itself again, with all its fixtures, where there is no network.

    `installs` are called before. With none, an agent among the test's parameters is installed.
    """

    def decorate(test):
        @functools.wraps(test)
        def isolated(**fixtures):
            if INSIDE in os.environ:
                assert [name for _, name in socket.if_nameindex()] == ["lo"]
                return test(**fixtures)
            with mock.patch.dict(os.environ, BEFORE_FIXTURES, clear=True):
                for install in installs or [each.install for each in fixtures.values() if each in AGENTS]:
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


class Agent:
    """What the shared test needs of a coding agent.

    Each also has `install()`, `command(task, url)` and `shell(command)`: the call by which a model has it run that.
    """

    tells_status = True  # whether a command's result has its exit status

    def __init__(self, monkeypatch, home):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("PWD", str(Path.cwd()))  # as a shell does. opencode works wherever this says

    def write_json(self, path, value):
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).write_text(json.dumps(value))

    def own_log(self):
        """The path of the agent's own log of its only session, if a test reads that."""

    @staticmethod
    def aside(seen):
        """The reply to a call that is no part of the task, such as one for a title. None for any other."""

    @staticmethod
    def spellings(day):
        """The ways in which it may tell the model the date."""
        return [day.isoformat()]


class ClaudeCode(Agent):
    """The copy of Claude Code that is in the Agent SDK, with a home of its own, a dummy key and no telemetry."""

    @staticmethod
    def install():
        environment = Path(python_with("claude-agent-sdk==0.2.205")).parents[1]
        return next(environment.glob("lib/*/site-packages/claude_agent_sdk/_bundled/claude"))

    def __init__(self, monkeypatch, home):
        super().__init__(monkeypatch, home)
        for name in [name for name in os.environ if name.startswith("CLAUDE")]:
            monkeypatch.delenv(name)
        for name in ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING"):
            monkeypatch.setenv(name, "1")

    def command(self, task, url):
        return [self.install(), "-p", task, "--allowedTools", "Bash", "--permission-mode", "acceptEdits"]

    @staticmethod
    def shell(command):
        return call("Bash", command=command)


class Codex(Agent):
    """Codex with its built-in provider, a home of its own, a dummy key and no telemetry."""

    SETTINGS = ("check_for_update_on_startup=false", "analytics.enabled=false", "feedback.enabled=false")
    UNUSED = ("plugins", "apps")  # these fetch catalogues

    @staticmethod
    def install():
        return node_modules_with("@openai/codex@0.177.4") / ".bin" / "codex"

    def __init__(self, monkeypatch, home):
        super().__init__(monkeypatch, home)
        (self.home / ".codex").mkdir()
        monkeypatch.setenv("CODEX_HOME", str(self.home / ".codex"))
        monkeypatch.setenv("CODEX_API_KEY", KEY)
        monkeypatch.delenv("OPENAI_BASE_URL")

    def command(self, task, url):
        settings = (*self.SETTINGS, *(f"features.{name}=false" for name in self.UNUSED), f'openai_base_url="{url}/v1"')
        options = [word for setting in settings for word in ("--config", setting)]
        return [self.install(), "exec", "--sandbox", "danger-full-access", *options, task]

    def logs(self):
        return sorted(self.home.glob(".codex/sessions/*/*/*/*.jsonl"))

    @staticmethod
    def shell(command):
        return call("exec") | {"input": f"text(await tools.exec_command({{cmd: {command!r}}}))"}


class GeminiCli(Agent):
    """Gemini CLI with a home of its own, a dummy key and no telemetry. It first asks which model should do the task."""

    @staticmethod
    def install():
        return node_modules_with("@google/gemini-cli@0.72.0") / ".bin" / "gemini"

    def __init__(self, monkeypatch, home):
        super().__init__(monkeypatch, home)
        self.write_json(".gemini/settings.json", QUIET | {"security": {"auth": {"selectedType": "gemini-api-key"}}})
        monkeypatch.setenv("GEMINI_CLI_TRUST_WORKSPACE", "true")
        monkeypatch.setenv("LC_ALL", "C.UTF-8")  # it spells the date as the locale does

    def command(self, task, url):
        return [self.install(), "--yolo", "-p", task]

    def own_log(self):
        (log,) = self.home.glob(".gemini/tmp/*/chats/*.jsonl")
        return log

    @staticmethod
    def shell(command):
        return call("run_shell_command", command=command)

    @staticmethod
    def aside(seen):
        if "Task Routing AI" in seen.system:
            return [say(json.dumps({"complexity_reasoning": "It is simple.", "complexity_score": 10}))]
        return None

    @staticmethod
    def spellings(day):
        return [f"{day:%B} {day.day}, {day.year}"]


class QwenCode(Agent):
    """Qwen Code on Chat Completions, with a home of its own, a dummy key and no telemetry."""

    spellings = staticmethod(GeminiCli.spellings)

    @staticmethod
    def install():
        return node_modules_with("@qwen-code/qwen-code@0.24.4") / ".bin" / "qwen"

    def __init__(self, monkeypatch, home):
        super().__init__(monkeypatch, home)
        self.write_json(".qwen/settings.json", QUIET | {"security": {"auth": {"selectedType": "openai"}}})
        monkeypatch.setenv("OPENAI_MODEL", "scripted")

    def command(self, task, url):
        return [self.install(), "--yolo", "-p", task]

    @staticmethod
    def shell(command):
        # On a busy machine, it may lose what a command writes just before it ends. So a failure lingers.
        return call("run_shell_command", command=f"{command} || timeout 0.2 tail -f /dev/null")


class Opencode(Agent):
    """opencode on Anthropic's API, with a home of its own and a dummy key. It asks for a title beside the task."""

    UNUSED = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    tells_status = False

    @staticmethod
    def install():
        return node_modules_with("opencode-ai@1.19.5") / ".bin" / "opencode"

    def __init__(self, monkeypatch, home):
        super().__init__(monkeypatch, home)
        for name in self.UNUSED:
            monkeypatch.setenv(f"OPENCODE_DISABLE_{name}", "1")
        for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
            monkeypatch.delenv(name, raising=False)
        # It fetches its package for plugins, unless that seems to be there.
        (self.home / ".config/opencode/node_modules").mkdir(parents=True)
        installed = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        self.write_json(".config/opencode/package-lock.json", installed)

    def command(self, task, url):
        provider = {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}
        self.write_json(".config/opencode/opencode.json", {"share": "disabled", "provider": provider})
        return [self.install(), "run", "--model", "anthropic/claude-sonnet-4-5", task]

    def own_log(self):
        with closing(sqlite3.connect(next(self.home.glob(".local/share/opencode/opencode*.db")))) as database:
            ((session,),) = database.execute("select id from session")
        log = self.home / "session.json"
        with log.open("w") as file:  # it may end before a pipe has taken all
            subprocess.run([self.install(), "export", session], stdin=subprocess.DEVNULL, stdout=file, check=True)
        return log

    @staticmethod
    def shell(command):
        return call("bash", command=command, description="Read the report")

    @staticmethod
    def aside(seen):
        return [say("A report")] if "You are a title generator" in seen.system else None

    @staticmethod
    def spellings(day):
        return [f"{day:%b %d %Y}"]


AGENTS = (ClaudeCode, Codex, GeminiCli, QwenCode, Opencode)

if __name__ == "__main__":  # in the new namespace, where loopback is down at first
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    os.environ.pop("PYTEST_ADDOPTS", None)  # with the outer run's --basetemp, this one would empty that folder
    os.execv(sys.executable, [sys.executable, "-m", "pytest", "-q", "-m", "", "-p", "no:cacheprovider", *sys.argv[1:]])
