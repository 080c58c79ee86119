"""Finds the files of a project that a script imports, by reading it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

OF_NODE = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
NODE_IMPORT = re.compile(r"""\b(?:from|import|require)\s*\(?\s*["'](\.\.?/[^"'\n]*)["']""")
PYTHON_IMPORT = re.compile(r"^[ \t]*(?:from +(\.*)([\w.]*) +)?import +(\([^)]*\)|.*)", re.MULTILINE)


def imported_files(scripts: Iterable[Path], folder: Path) -> set[Path]:
    """The files in `folder` that these scripts import, at once or later, and those that they import in turn."""
    found: set[Path] = set()
    for script in scripts:
        waiting = [script]
        while waiting:
            with suppress(OSError):
                for candidate in _candidates(waiting.pop(), script.parent):
                    path = Path(os.path.normpath(candidate))
                    if path not in found and path.is_relative_to(folder) and os.path.isfile(path):  # noqa: PTH113  # Path raises on a long name
                        found.add(path)
                        waiting.append(path)
    return found


def _candidates(file: Path, script_folder: Path) -> Iterator[str]:
    if file.suffix in OF_NODE:
        for name in NODE_IMPORT.findall(file.read_text("utf-8", "replace")):
            path = f"{file.parent}/{name}"
            yield path
            # TypeScript names a file by what it is compiled to.
            yield from (stem + suffix for stem in (path.removesuffix(".js"), f"{path}/index") for suffix in OF_NODE)
    elif file.suffix == ".py":
        for dots, package, names in PYTHON_IMPORT.findall(file.read_text("utf-8", "replace")):
            top = f"{file.parent}{'/..' * (len(dots) - 1)}" if dots else str(script_folder)
            for name in re.findall(r"[\w.]+|\*", names):
                path = top
                for part in f"{package}.{name}".strip(".").split("."):
                    path += f"/{part}"
                    yield from (f"{path}.py", f"{path}/__init__.py")
