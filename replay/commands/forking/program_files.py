"""The user's files that a command is made of: those that it names, and those that they load or name in turn.

They are found by reading, so nothing runs. A file whose name is put together at run time is missed.
"""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from replay.runner.child import SCRIPTS
from replay.runner.named_files import named_files
from replay.runner.workspace_listing import is_cache, is_installed
from replay.tools.inject.replay_hook import link

MOST_FILES = 5000
LONGEST_READ_BYTES = 2**20
JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts")
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
# The files that a program reads with no word to name them.
IMPLIED = {
    "make": MAKEFILES,
    "just": ("justfile", "Justfile"),
    "tox": ("tox.ini",),
    "nox": ("noxfile.py",),
    "pytest": ("conftest.py", "pytest.ini", "pyproject.toml", "setup.cfg"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), ("package.json",)),
}
TEST_RUNNERS = ("pytest", "unittest")
OUTPUT_SUFFIXES = (".log", ".jsonl", ".db", ".sqlite", ".sqlite3")
WORD = re.compile(r"[\w.@+~/-]+")
REDIRECTION = re.compile(r">\s*\S+|(?:^|\s)#.*")  # or a comment
RELATIVE_IMPORT = re.compile(r"""["'](\.\.?/[^"'\n]+)["']""")


def program_files(command: Sequence[str] | str) -> list[Path]:
    """Absolute paths. A text is a line for the shell."""
    words = _words_in(command) if isinstance(command, str) else [*command, *_words_in(" ".join(command))]
    found: dict[Path, None] = {}
    waiting, roots = [*named_files(command), *_run_by(words, Path.cwd())], _import_roots()
    while waiting and len(found) < MOST_FILES:
        path = Path(os.path.normpath(waiting.pop()))
        if path not in found and _is_the_users(path):
            found[path] = None
            waiting += _loaded_by(path, roots)
    return list(found)


def is_code(path: Path) -> bool:
    is_implied = any(path.name in names for names in IMPLIED.values())
    return path.suffix in (*SCRIPTS, ".mk") or is_implied or (not path.suffix and os.access(path, os.X_OK))


def _words_in(text: str) -> list[str]:
    return WORD.findall(REDIRECTION.sub(" ", text))


def _is_the_users(path: Path) -> bool:
    if path.suffix in OUTPUT_SUFFIXES or not os.path.isfile(path):  # noqa: PTH113  # Path raises on a long word
        return False
    is_the_systems = path.parts[1] in ("bin", "sbin", "proc", "sys") or path.parts[1:3] == ("usr", "bin")
    return not (is_the_systems or link.is_installed(str(path)) or any(map(is_installed, path.parents)))


def _run_by(words: Sequence[str], script_folder: Path) -> Iterator[Path]:
    """The files behind the words of a command or a shell script."""
    here = Path.cwd()
    for word in dict.fromkeys(words):
        yield here / os.path.expanduser(word)  # noqa: PTH111  # Path raises on an unknown user
        yield script_folder / word.lstrip("/")  # as in "$(dirname "$0")/lib.sh"
        yield from (here / name for name in IMPLIED.get(Path(word).name, ()))
    for flag, word in pairwise(words):
        if flag == "-m":
            yield from _files_of_module(f"{word}.__main__", _import_roots())
    if any(Path(word).name in TEST_RUNNERS for word in words):
        named = [here / word for word in words if word != "/" and os.path.isdir(word)]  # noqa: PTH112
        if named or not any(word.endswith(".py") for word in words):
            yield from (path for folder in named or [here] for path in _tests_in(folder))


def _tests_in(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = [
            name for name in folders if not (name[0] == "." or is_cache(name) or is_installed(Path(folder, name)))
        ]
        yield from (Path(folder, name) for name in names if name.endswith(".py") and "test" in name)


def _import_roots() -> list[Path]:
    listed = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return [Path.cwd(), Path.cwd() / "src", *(Path(entry).absolute() for entry in listed)]


def _files_of_module(name: str, roots: Iterable[Path]) -> Iterator[Path]:
    """Where a module and its packages may be."""
    for path in roots:
        for part in filter(None, name.split(".")):
            yield path / f"{part}.py"
            path /= part
            if not os.path.isdir(path):  # noqa: PTH112
                break
            yield path / "__init__.py"


def _loaded_by(path: Path, roots: Sequence[Path]) -> Iterable[Path]:
    try:
        source = path.read_bytes() if is_code(path) and path.stat().st_size <= LONGEST_READ_BYTES else b""
    except OSError:
        return []
    text = source.decode(errors="replace")
    if path.suffix == ".py" or (text.startswith("#!") and "python" in text.partition("\n")[0]):
        return _loaded_by_python(path, source, roots)
    if path.suffix in JAVASCRIPT:
        endings = ("", *JAVASCRIPT, "/index.js", "/index.ts")
        return [path.parent / f"{name}{ending}" for name in RELATIVE_IMPORT.findall(text) for ending in endings]
    is_settings = path.suffix in (".toml", ".cfg") or path.name == "pytest.ini"
    return [] if is_settings or "\0" in text else _run_by(_words_in(text), path.parent)


def _loaded_by_python(path: Path, source: bytes, roots: Sequence[Path]) -> Iterator[Path]:
    nodes: list[ast.AST] = []
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), link.parsing, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        nodes = list(ast.walk(ast.parse(source)))
    roots, texts = [path.parent, *roots], set[str]()
    for node in nodes:
        match node:
            case ast.Import(names):
                yield from (file for each in names for file in _files_of_module(each.name, roots))
            case ast.ImportFrom(module, names, level):
                starts = path.parents[level - 1 : level] if level else roots
                yield from (file for each in names for file in _files_of_module(f"{module or ''}.{each.name}", starts))
            case ast.Constant(str(text)) if "." in text and WORD.fullmatch(text):
                texts.add(text)
    for text in texts - set(map(_file_written_by, nodes)):  # such as a prompt's file
        yield from (Path.cwd() / text, path.parent / text)


def _file_written_by(node: ast.AST) -> object:
    match node:
        case ast.Call(ast.Name("open"), [ast.Constant(name), ast.Constant(str(mode)), *_]) if set(mode) & set("wax"):
            return name
        case ast.Attribute(ast.Call(_, [ast.Constant(name)]), "write_text" | "write_bytes" | "touch"):
            return name
    return None
