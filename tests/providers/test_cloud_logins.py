"""Real clients at their default hosts and with their own logins. A mock answers them, where there is no network."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import fake_vertex
import pytest

import replay

import harness
from coding_agents import with_only_loopback
from environments import CLIENTS, python_with
from harness import ROOT
from internet import Internet
from scripted_model import serving
from talk import retrying

pytestmark = pytest.mark.outside
AGENT = ROOT / "tests/agents/on_a_cloud.py"
LOGIN = {"type": "authorized_user", "client_id": "id", "client_secret": "a-secret", "refresh_token": "a-refresh-token"}
GEMINI = {"GOOGLE_GENAI_USE_VERTEXAI": "true"}
SETUPS = {
    "vertex stream": (
        "us-east5-aiplatform.googleapis.com",
        {"ANTHROPIC_VERTEX_PROJECT_ID": "first", "CLOUD_ML_REGION": "us-east5"},
    ),
    "gemini pieces": (
        "aiplatform.eu.rep.googleapis.com",
        GEMINI | {"GOOGLE_CLOUD_PROJECT": "first", "GOOGLE_CLOUD_LOCATION": "eu"},
    ),
    "gemini": ("aiplatform.googleapis.com", GEMINI | {"GOOGLE_API_KEY": "a-key-for-express-mode"}),
    "foundry": (
        "first.services.ai.azure.com",
        {"ANTHROPIC_FOUNDRY_RESOURCE": "first", "ANTHROPIC_FOUNDRY_API_KEY": "a-key-for-foundry"},
    ),
}


def clients():
    return python_with(*CLIENTS)


@contextmanager
def cloud_at(host, folder):
    """The mock, the user's proxy in front of it, and the variables of a machine with no set-up for a cloud."""
    server = fake_vertex.Model()
    server.brain = retrying
    with serving(server), Internet(folder) as internet:
        for name in (host, "oauth2.googleapis.com"):
            internet.serve(server, name)
        bare = {name: value for name, value in os.environ.items() if not name.startswith(("GOOGLE_", "GEMINI_"))}
        metadata = dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), "metadata.test")
        yield server, internet, bare | internet.variables | metadata | {"HOME": str(folder)}


@pytest.mark.parametrize("setup", SETUPS)
@with_only_loopback(clients)
def test_a_run_is_recorded_with_a_login_and_played_with_none(tmp_path, setup):
    host, settings = SETUPS[setup]
    command, login = f"-- {clients()} {AGENT} {setup}", tmp_path / "login.json"
    login.write_text(json.dumps(LOGIN))
    with cloud_at(host, tmp_path) as (server, internet, bare):
        set_up = bare | settings | {"GOOGLE_APPLICATION_CREDENTIALS": str(login)}
        recorded = harness.replay(f"record -o run.jsonl --guard no-retry {command}", env=set_up)
        assert (recorded.stderr.count("ran bad"), "Done." in recorded.stdout) == (1, True)
        run = replay.load("run.jsonl")
        assert [(each.args["path"], each.refused) for each in run.calls] == [("bad", 0), ("bad", 1), ("other", 0)]
        stored = Path("run.jsonl").read_text()
        assert not any(secret in stored for secret in (fake_vertex.TOKEN, "a-refresh-token", "a-key-for", "oauth2"))

        internet.asked.clear()
        elsewhere = {name: value.replace("first", "second").replace("us-east5", "us") for name, value in set_up.items()}
        for environment in (bare, elsewhere) if "stream" in setup else (bare,):
            assert "Done." in harness.replay(f"play run.jsonl --tools live {command}", env=environment).stdout
        assert internet.asked == []

        # The built-in agent logs in with google-auth, which only the clients' environment has.
        asked, ours = server.asked[-1], [str(ROOT), *sys.path]
        start = f"import runpy, sys; sys.path += {ours!r}; runpy.run_module('replay', run_name='__main__')"
        fork = [clients(), "-c", start, "fork", "run.jsonl", "--at", "4", "-o", "fork.jsonl"]
        done = subprocess.run(fork, env=set_up, capture_output=True, text=True, timeout=200)
        assert (done.returncode, len(server.seen), server.asked[-1]) == (0, 5, asked), done.stderr


LOGS_IN_BY_ITSELF = """
import os, sys
import google.auth
from anthropic import AnthropicVertex
from google.auth.transport.requests import Request
from google.oauth2 import credentials, service_account

token, project = "dummy", "first"
if "logs-in" in sys.argv:
    default, project = google.auth.default()
    path = os.environ["GOOGLE_APPLICATION_CREDENTIALS"]
    account = service_account.Credentials.from_service_account_file(path, scopes=["all"])
    for each in (default, account, credentials.Credentials.from_authorized_user_file("../login.json")):
        each.refresh(Request())
        print(project, token := each.token)
client = AnthropicVertex(region="global", project_id=project, access_token=token)
client.messages.create(model="claude-sonnet-4-5", max_tokens=9, messages=[{"role": "user", "content": "Go."}])
"""


@with_only_loopback(clients)
def test_a_play_answers_an_agent_that_asks_for_its_project_and_its_token(tmp_path):
    (tmp_path / "login.json").write_text(json.dumps(LOGIN))
    Path("agent.py").write_text(LOGS_IN_BY_ITSELF)
    with cloud_at("aiplatform.googleapis.com", tmp_path) as (_, internet, bare):
        harness.replay(f"record -o run.jsonl -- {clients()} agent.py", env=bare)
        internet.asked.clear()
        played = harness.replay(f"play run.jsonl --tools live -- {clients()} agent.py logs-in", env=bare)
        assert (played.stdout.count("first replay-needs-no-key"), internet.asked) == (3, [])
