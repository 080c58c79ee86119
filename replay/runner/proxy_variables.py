"""The environment variables that bring a process's connections to a run, and tell its hooks where the run is."""

from collections.abc import Mapping
from pathlib import Path

from replay.apis.network_variables import EXCEPTIONS, NODE_OPTIONS, PATHS_VARIABLE, PROXIES
from replay.apis.routing import model_paths, model_sdks
from replay.tools.inject.replay_hook.link import SDKS_VARIABLE, URL_VARIABLE
from replay.tools.inject.replay_hook.programs import INJECT

NODE_HOOK = Path(INJECT, "node", "hook.cjs")


def variables_to_reach(run_url: str, proxy_url: str, environment: Mapping[str, str]) -> dict[str, str]:
    """`environment` is the user's own."""
    route = dict.fromkeys(PROXIES, proxy_url) | dict.fromkeys(EXCEPTIONS, "")
    for_hooks = {URL_VARIABLE: run_url, SDKS_VARIABLE: model_sdks(), PATHS_VARIABLE: model_paths()}
    return route | for_hooks | {NODE_OPTIONS: node_options(environment.get(NODE_OPTIONS, ""))}


def node_options(own: str) -> str:
    """NODE_OPTIONS with our hook first, so that the user's own scripts find the clients already changed."""
    quoted = str(NODE_HOOK).replace("\\", "\\\\").replace('"', '\\"')
    return f'--require "{quoted}" {own}'.strip()
