import fcntl
import gc
import os
import pickle
import shutil
import signal
import sys
from pathlib import Path
from types import ModuleType

import pytest
from hypothesis import HealthCheck, settings

from replay.cassette import origin
from replay.files import state_folder

from environments import OFFLINE
from fake_ollama import Model
from harness import KEY, ROOT
from internet import Internet
from scripted_model import serving

CREDENTIAL_PREFIXES = ("ANTHROPIC_", "OPENAI_", "AZURE_", "GOOGLE_", "GEMINI_", "AWS_", "OLLAMA_")

pytest_plugins = ["pytester"]
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """An empty folder, dummy keys, and base URLs on loopback where nothing listens."""
    for name in [name for name in os.environ if name.startswith(CREDENTIAL_PREFIXES)]:
        monkeypatch.delenv(name)
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each agent compiles its framework anew
    for provider in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
        monkeypatch.setenv(f"{provider}_BASE_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("OLLAMA_HOST", "http://127.0.0.1:1")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'tests' / 'support'}{os.pathsep}{ROOT / 'examples'}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def model(monkeypatch):
    server = Model()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    with serving(server):
        yield server


@pytest.fixture
def pytester(pytester, monkeypatch):
    """After a run in this process, pytester unloads all that it loaded. Our hook would then patch each client anew."""

    def unload_the_runs_own_files(snapshot):
        for name, module in list(sys.modules.items()):
            if type(module) is ModuleType and Path(vars(module).get("__file__") or "").is_relative_to(pytester.path):
                del sys.modules[name]

    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", unload_the_runs_own_files)
    return pytester


@pytest.fixture
def internet(tmp_path, monkeypatch):
    """The user's own proxy and authority. `internet.serve(model)` puts the model at https://model.test."""
    with Internet(tmp_path) as mock:
        for name, value in mock.variables.items():
            monkeypatch.setenv(name, value)
        yield mock


@pytest.fixture
def once(tmp_path_factory):
    """Shares costly set-up: `once(make, *args)` calls `make` in only the first test that asks.

    Each test gets what it returned, and a copy of the files that it left in the working folder.
    """
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def made(make, *args):
        kept = shared / "-".join(map(str, [make.__module__, make.__name__, *args]))
        kept.mkdir(exist_ok=True)
        recorded = state_folder() / origin.FOLDER  # or to later tests its cassettes would be a stranger's
        with (kept / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # tests run side by side
            if not (kept / "result").exists():
                result = pickle.dumps(make(*args))
                shutil.copytree(".", kept / "files")
                if recorded.exists():
                    shutil.copytree(recorded, kept / "recorded")
                (kept / "result").write_bytes(result)
        shutil.copytree(kept / "files", ".", dirs_exist_ok=True)
        if (kept / "recorded").exists():
            shutil.copytree(kept / "recorded", recorded, dirs_exist_ok=True)
        return pickle.loads((kept / "result").read_bytes())

    return made


def pytest_sessionstart():
    # A suite that is started in the background ignores Ctrl-C, and so would the commands that its tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_collection_finish():
    gc.set_threshold(100_000)  # each full collection walks all the SDKs' classes again


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FAIL_ON_SKIP") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nA test was skipped, and FAIL_ON_SKIP is set.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
