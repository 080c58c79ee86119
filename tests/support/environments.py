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
INSTRUMENTED = (
    *("anthropic", "langchain", "langchain-openai", "openai-agents", "pydantic-ai-slim[openai]", "strands-agents"),
    *(f"openinference-instrumentation-{name}" for name in ("anthropic", "langchain", "openai", "openai-agents")),
    *("opentelemetry-instrumentation-anthropic", "opentelemetry-instrumentation-langchain"),
    *("opentelemetry-instrumentation>=0.55b0", "opentelemetry-exporter-otlp-proto-common", "opentelemetry-sdk"),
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
# Installers need the machine's own proxy and certificates, which a test may have replaced with mocks.
BEFORE_ANY_TEST = dict(os.environ)


def python_with(*packages):
    """The interpreter of an environment that has these packages, and no replay unless that is one of them."""
    with _kept(packages) as (folder, is_new):
        if is_new:
            new_environment(folder, *packages, "coverage")  # the hook and the adapters run in there
    return str(folder / "bin" / "python")


def new_environment(folder, *packages):
    """One that is not kept, for packages that change from run to run. Options for uv may stand among them."""
    from uv import find_uv_bin

    uv, options = find_uv_bin(), {"check": True, "env": BEFORE_ANY_TEST | {"UV_NATIVE_TLS": "1"}}
    subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder], **options)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", folder, *packages], **options)
    return str(folder / "bin" / "python")


def node_modules_with(*packages):
    """A node_modules folder with these packages. Link to it from beside the script."""
    with _kept(packages) as (folder, is_new):
        if is_new:
            command = ["npm", "install", "--silent", "--no-audit", "--prefix", folder, *packages]
            subprocess.run(command, check=True, env=BEFORE_ANY_TEST)
    return folder / "node_modules"


def node_of_version(version):
    """The program of another Node than the installed one, from conda-forge."""
    package = f"nodejs={version}"
    with _kept((package,)) as (folder, is_new):
        if is_new:
            command = ["micromamba", "create", "--quiet", "--yes", "-p", folder / "env", "-c", "conda-forge", package]
            subprocess.run(command, check=True, env=BEFORE_ANY_TEST)
    return folder / "env" / "bin" / "node"


@contextmanager
def _kept(packages):
    folder = ROOT / ".venv-agents" / hashlib.sha256(repr(packages).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run side by side
        yield folder, not (folder / "ready").exists()
        (folder / "ready").touch()
