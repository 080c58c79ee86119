"""Why a machine has no sandbox, and what its user can do about that."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

OLDEST_LINUX = (5, 12)
APPARMOR_SETTING = "kernel.apparmor_restrict_unprivileged_userns"
# Settings that turn the namespaces off when they are 0, with the usual value.
SWITCHES = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15000}
CONTAINER_MARKS = (".dockerenv", "run/.containerenv")
DOCKER_OPTIONS = " ".join(f"--security-opt {each}=unconfined" for each in ("seccomp", "apparmor", "systempaths"))


class Obstacle(NamedTuple):
    """Why there is no sandbox, as a clause, and a sentence on how to get one here, if we know a way."""

    cause: str
    remedy: str = ""


def of_system() -> Obstacle | None:
    if sys.platform == "linux":
        return None
    name = "macOS" if sys.platform == "darwin" else sys.platform
    return Obstacle(f"it needs Linux, and this is {name}", "Play in a Linux virtual machine.")


def behind(failure: str, root: Path = Path("/"), release: str | None = None) -> Obstacle:
    """The likely reason for a failure to make a sandbox, from the settings of the machine whose files are at `root`."""
    release = release or os.uname().release
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < OLDEST_LINUX:
        return Obstacle(f"it needs Linux {'.'.join(map(str, OLDEST_LINUX))} or later, and this is {release}")
    for name, usual in SWITCHES.items():
        if _setting(root, name) == "0":
            return Obstacle("user namespaces are turned off", f"Turn them on with: sudo sysctl {name}={usual}")
    if any((root / mark).exists() for mark in CONTAINER_MARKS):
        return Obstacle(f"this container does not allow one ({failure})", f"Start it with: {DOCKER_OPTIONS}")
    if _setting(root, APPARMOR_SETTING) == "1":
        return Obstacle("AppArmor restricts user namespaces", f"Allow them with: sudo sysctl {APPARMOR_SETTING}=0")
    return Obstacle(failure)


def _setting(root: Path, name: str) -> str | None:
    try:
        return (root / "proc/sys" / name.replace(".", "/")).read_text().strip()
    except OSError:
        return None
