"""Other people's packages, in environments of their own. Each is made once, and kept for the next run."""

import fcntl
import hashlib
import os
import subprocess
import sys
from contextlib import contextmanager

from harness import ROOT

FRAMEWORKS = (
    "google-genai",
    "langchain",
    "langchain-anthropic",
    "langchain-openai",
    "mcp",
    "openai-agents",
    "pydantic-ai-slim[anthropic,openai,mcp]",
    "smolagents[openai]",
)
CLIENTS = (
    "aiohttp",
    "anthropic[bedrock,vertex]",
    "boto3",
    "google-genai",
    "litellm",
    "llama-index-llms-openai",
    "ollama",
    "openai",
    "python-dotenv",
    "requests",
)
NODE_CLIENTS = ("ai", "@ai-sdk/anthropic", "http-proxy-agent@7", "https-proxy-agent@7", "openai", "undici@6", "zod")
MINI_SWE_AGENT = ("mini-swe-agent",)
# Set for every test, so that no library calls home.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


def python_with(*packages):
    """The interpreter of an environment that has these packages, and no replay unless that is one of them."""
    with _kept(packages) as (folder, is_new):
        if is_new:
            new_environment(folder, *packages, "coverage")  # the hook and the adapters run in there
    return str(folder / "bin" / "python")


def new_environment(folder, *packages):
    """One that is not kept, for packages that change from run to run. Options for uv may stand among them."""
    from uv import find_uv_bin

    uv, options = find_uv_bin(), {"check": True, "env": os.environ | {"UV_NATIVE_TLS": "1"}}
    subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder], **options)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", folder, *packages], **options)
    return str(folder / "bin" / "python")


def node_modules_with(*packages):
    """A node_modules folder with these packages. Link to it from beside the script."""
    with _kept(packages) as (folder, is_new):
        if is_new:
            subprocess.run(["npm", "install", "--silent", "--no-audit", "--prefix", folder, *packages], check=True)
    return folder / "node_modules"


@contextmanager
def _kept(packages):
    folder = ROOT / ".venv-agents" / hashlib.sha256(repr(packages).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run side by side
        yield folder, not (folder / "ready").exists()
        (folder / "ready").touch()
