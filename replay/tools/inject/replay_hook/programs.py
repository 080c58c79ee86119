"""The environment of a program that the agent starts. Its model calls belong to the run too."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from . import link

INJECT = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120  # pathlib is slow to load
CA_VARIABLE = "REPLAY_CA"
NODE_OPTIONS = "NODE_OPTIONS"  # loads the hook for Node


def run_variables() -> dict[str, str]:
    """Of this process's variables, those that lead to the proxy and to the certificates that lie beside its own."""
    certificates = os.path.dirname(os.environ.get(CA_VARIABLE, ""))  # noqa: PTH120
    hooks = (link.URL_VARIABLE, link.PATHS_VARIABLE, link.SDKS_VARIABLE, NODE_OPTIONS)
    return {
        name: value
        for name, value in os.environ.items()
        if name in hooks
        or name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
        or (certificates and value.startswith(certificates + os.sep))
    }


def hook_loader(given: Mapping[str, str]) -> dict[str, str]:
    """The variable that loads this hook into a Python program, with what it held in this environment."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, (INJECT, given.get("PYTHONPATH"))))}


def in_the_run(given: Mapping[Any, Any], variables: Mapping[str, str]) -> dict[str, str]:
    """An environment with the run's variables. A value that the agent chose for this program stays."""
    spelt = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    chosen = {name: value for name, value in spelt.items() if value != os.environ.get(name)}
    if NODE_OPTIONS in chosen and NODE_OPTIONS in variables:
        chosen[NODE_OPTIONS] = f"{variables[NODE_OPTIONS]} {chosen[NODE_OPTIONS]}"
    return spelt | dict(variables) | chosen | hook_loader(spelt)
