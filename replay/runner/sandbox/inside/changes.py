"""Changes the sandbox's files before the agent starts, so that they are as the recording found them."""

import os

from . import CHANGING


def apply_changes(remove: list[str], folders: list[str], write: dict[str, tuple[bytes, bool]]) -> None:
    """Remove files and empty folders, make folders, and write files, each with its content and whether it can run."""
    path = ""
    try:
        for path in remove:
            if not _is_folder(path):
                _unlink(path)
            elif not os.listdir(path):
                os.rmdir(path)
        for path in folders:
            os.makedirs(path, exist_ok=True)
        for path, (content, is_executable) in write.items():
            _write(path, content, is_executable)
    except OSError as error:
        raise OSError(error.errno, error.strerror, CHANGING + path) from None


def _write(path: str, content: bytes, is_executable: bool) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if _is_folder(path):
        import shutil

        shutil.rmtree(path)
    _unlink(path)  # or a link would lead the content elsewhere
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o777 if is_executable else 0o666), "wb") as file:
        file.write(content)


def _unlink(path: str) -> None:
    if os.path.lexists(path):
        os.unlink(path)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
