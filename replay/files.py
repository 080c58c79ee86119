"""Files on disk: private ones that are written whole or not at all, locks, and the user's own state folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

try:
    import fcntl
except ImportError:  # Windows
    HAS_LOCKS = False
else:
    HAS_LOCKS = True

OWNER_ONLY = 0o600
KEY_BYTES = 32


def private_file(path: Path) -> BinaryIO:
    """Create a file that only its owner can read. Raises FileExistsError if the name is taken."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, OWNER_ONLY))


def shown_path(path: Path) -> str:
    """A path for a message: from the current folder, if it is under that."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def is_special(path: Path) -> bool:
    """Whether this is a pipe or a device, which can be written to but not replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def written_whole(path: Path, replace: bool = True) -> Iterator[BinaryIO]:
    """A file that takes its name only once the block has written all of it. Every failure is an OSError."""
    if is_special(path):
        with path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".replay-{os.urandom(8).hex()}.part")
    try:
        with private_file(draft) as file:
            yield file
        if not replace:
            private_file(target).close()  # of two commands that want one name, only one gets past this
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def lock(file: IO[Any] | int) -> None:
    """Lock a file, once nobody else has it locked. The system unlocks it if this process dies.

    Windows, and some file systems, have no such locks. There this does nothing, and no file counts as locked.
    """
    if HAS_LOCKS:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)


def unlock(file: IO[Any] | int) -> None:
    """Closing is not enough where an agent in this process has forked workers, which share the lock."""
    if HAS_LOCKS:
        with suppress(OSError, ValueError):  # it may be closed already
            fcntl.flock(file, fcntl.LOCK_UN)


def is_locked(file: IO[Any] | int) -> bool:
    """Whether someone else has locked the file, as a cassette's writer does until it is done."""
    if HAS_LOCKS:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def state_folder() -> Path:
    """Where `replay` keeps what belongs to a user, and not to a project."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    try:
        return (state if state.is_absolute() else Path.home() / ".local" / "state") / "replay"
    except RuntimeError:
        raise OSError("this user has no home folder; set XDG_STATE_HOME") from None


def user_key(name: str, may_create: bool) -> bytes:
    """Random bytes that only this user can read. Every failure is an OSError."""
    path = state_folder() / name
    if may_create and not path.exists():
        _create(path)
    key = path.read_bytes()
    if len(key) < KEY_BYTES:
        raise OSError(f"{path} is too short to be a key; delete it")
    return key


def _create(path: Path) -> None:
    """The file appears whole, readable only by its owner, and never in place of one that another process made."""
    import tempfile

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(os.urandom(KEY_BYTES))
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)


def remove_folder(root: Path) -> None:
    """Remove a folder with all that it holds, even if a tool has made some of it read-only."""
    import shutil  # slow to load, and few commands need it

    with suppress(OSError):
        root.chmod(0o700)
    for parent, folders, _ in os.walk(root):
        for folder in (Path(parent, name) for name in folders):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)
