"""The files outside its folder that a sandboxed agent wrote or removed, as the layers show them."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CACHES = {"__pycache__", ".cache", ".npm", "_cacache", "node-compile-cache", ".pytest_cache", ".mypy_cache"}
MOST_IN_A_NEW_FOLDER = 3  # one with more files is named in their place
CLOCK_STEP_NS = 20_000_000  # files are stamped by a clock that lags by up to this


def files_written(layers: Path, folder: Path, began: int) -> tuple[str, ...]:
    """Caches are left out, and so is what programs make for themselves alone in a temporary folder.

    `began` is when the sandbox was made. The first layer holds copies of older files too.
    """
    scratch = {Path(each).resolve() for each in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm")}

    def written_in(layer: Path, place: Path, since: int) -> Iterator[str]:
        if place == folder or place.name in CACHES:
            return
        with suppress(OSError):  # the agent may have closed a folder to us
            for name in sorted(os.listdir(layer)):  # noqa: PTH208
                path, found = place / name, (layer / name).lstat()
                is_new = not os.path.lexists(path)
                if is_new and place in scratch and not found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                    continue
                if stat.S_ISDIR(found.st_mode):
                    below = list(written_in(layer / name, path, since))
                    yield from [f"{path}/"] if is_new and len(below) > MOST_IN_A_NEW_FOLDER else below
                elif found.st_mtime_ns >= since and not stat.S_ISSOCK(found.st_mode):
                    yield str(path)

    written: list[str] = []
    for layer in layers.iterdir():
        place = (layer / "place").readlink()
        if not place.is_relative_to(folder) and CACHES.isdisjoint(place.parts):
            written += written_in(layer / "files", place, began - CLOCK_STEP_NS if layer.name == "0" else 0)
    return tuple(sorted(written))
