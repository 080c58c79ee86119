"""What git knows of a repository beyond its `.gitignore` files: its other lists of patterns, and the tracked files."""

import os
import subprocess
from pathlib import Path

# A hook of git's sets these for its own repository.
OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def exclude_files(top: Path) -> list[Path]:
    """The user's global list, then the repository's own, which overrules it. With no git, the usual places."""
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111
    users = _git(top, "config", "--path", "core.excludesFile").removesuffix("\n") or settings / "git" / "ignore"
    if not (top / ".git").exists():
        return [top / users]
    own = _git(top, "rev-parse", "--git-path", "info/exclude").removesuffix("\n") or ".git/info/exclude"
    return [top / users, top / own]


def tracked_though_ignored(top: Path) -> list[str]:
    """No pattern applies to a file that git tracks."""
    return _git(top, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard").split("\0")[:-1]


def _git(folder: Path, *arguments: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in OF_ANOTHER_REPOSITORY}
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return ""
    return "" if done.returncode else os.fsdecode(done.stdout)
