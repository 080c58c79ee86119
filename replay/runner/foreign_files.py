"""The files that a stranger's cassette brings, and that the user's own folder and git history lack."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from replay.model.entries import File, Snapshot
from replay.runner.git_state import ask_git
from replay.runner.user_files import UserFiles

MOST_PATHS_TO_NAME = 200  # beyond that, git is asked about the whole folder
HASH_BY_LENGTH = {40: "sha1", 64: "sha256"}


def foreign_files(own: UserFiles) -> list[str]:
    """The names of which any turn has a version that the user never had under that name."""
    if own.tape.has_own_files:
        return []
    versions: dict[str, list[File]] = {}
    for snapshot in own.tape.all(Snapshot):
        for name, file in snapshot.files.items():
            if file:
                versions.setdefault(name, []).append(file)
    unknown: dict[str, list[File]] = {}
    for name, files in versions.items():
        now = None if own.is_never_stored(name) else own.file_now(name)
        if others := [file for file in files if now is None or file.content != now.content]:
            unknown[name] = others
    committed = _committed_versions(own.folder, unknown) if unknown else {}
    return sorted(
        name for name, files in unknown.items() if not all(_is_among(file, committed.get(name, ())) for file in files)
    )


def _committed_versions(folder: Path, names: Collection[str]) -> dict[str, set[str]]:
    """Git's ids for each file, on the user's own branches. What was only fetched may be the stranger's too."""
    paths = names if len(names) <= MOST_PATHS_TO_NAME else ["."]
    every_commit = ("--branches", "HEAD", "--full-history", "-m", "--root", "--no-follow", "--no-show-signature")
    only_changes = ("--format=", "--raw", "--no-abbrev", "--no-renames", "--no-color", "--relative", "-z")
    fields = iter(ask_git(folder, "--literal-pathspecs", "log", *every_commit, *only_changes, "--", *paths).split("\0"))
    ids: dict[str, set[str]] = {}
    for field in fields:
        if field.lstrip().startswith(":"):  # the two modes, the two ids and a letter, and then the name
            ids.setdefault(next(fields), set()).update(field.split()[2:4])
    return ids


def _is_among(file: File, ids: Collection[str]) -> bool:
    if not ids:
        return False
    blob = b"blob %d\0%b" % (file.size, file.content)
    return hashlib.new(HASH_BY_LENGTH[len(next(iter(ids)))], blob).hexdigest() in ids
