"""Prefixes that run a command as another user or on a lesser machine. Each changes only namespaces of its own."""

import os
import stat
import subprocess
import sys
from pathlib import Path

ORDINARY_ID = 54321  # of no account
WITHOUT_NAMESPACES = [
    *("unshare", "--map-root-user", "sh", "-c"),
    'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"',  # the limit is that of the new namespace alone
    "sh",
]


def as_root():
    return [] if os.geteuid() == 0 else ["unshare", "--map-root-user"]


def as_ordinary_user(own_folder):
    """Root gives `own_folder` to such a user, who gets a view in which Python and this project can be reached."""
    if os.geteuid() != 0:
        return []
    subprocess.run(["chown", "-hR", f"{ORDINARY_ID}:{ORDINARY_ID}", own_folder], check=True)
    return ["unshare", "--mount", "--propagation", "private", sys.executable, __file__, str(own_folder)]


def _become_ordinary(own_folder, *command):
    needed = {Path(each).resolve() for each in (sys.base_prefix, sys.prefix, Path(__file__).parents[2], own_folder)}
    opened = {path: os.open(path, os.O_PATH) for path in sorted(needed)}
    for path, descriptor in opened.items():
        for above in reversed(path.parents):
            if above.exists() and not above.stat().st_mode & stat.S_IXOTH:
                subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "view", above], check=True)
        if not path.exists():
            path.mkdir(parents=True)
            source = f"/proc/self/fd/{descriptor}"
            subprocess.run(["mount", "--no-canonicalize", "--bind", source, path], check=True, pass_fds=[descriptor])
    os.chdir(Path.cwd())
    os.setgroups([])
    os.setgid(ORDINARY_ID)
    os.setuid(ORDINARY_ID)
    os.execvpe(command[0], command, os.environ | {"HOME": own_folder})


if __name__ == "__main__":
    _become_ordinary(*sys.argv[1:])
