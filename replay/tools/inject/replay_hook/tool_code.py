"""The digests of the project's code that a tool runs: its functions, and the values and classes that those name."""

# ruff: noqa: PTH100, PTH113, PTH118, PTH119, PTH120  # pathlib is slow to load

from __future__ import annotations

import ast
import functools
import hashlib
import inspect
import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

from . import link
from .outline import FUNCTIONS, LOOSE, Import, Outline, PlainCode, Use, outline_of, with_aliases
from .tracing import Trace

# For each file: its name, the words for what ran there, and its digest. The tool's own file is the first.
# A word is a function's name, `parameter=value` for what chose the tool in a dispatcher, or UNWATCHED.
Code = Sequence[Sequence[str]]
UNWATCHED = "*"  # more may have run, so every function that the code names counts
NAME_PARAMETERS = ("name", "tool", "tool_name", "function", "function_name", "fn_name", "func_name", "action")
OURS = os.path.dirname(__file__).removesuffix(os.path.join("tools", "inject", "replay_hook"))


def source_of(path: str) -> str:
    linecache.checkcache(path)
    return "".join(linecache.getlines(path))


def is_the_projects(path: str) -> bool:
    return path.endswith(".py") and not link.is_installed(path) and not path.startswith(OURS)


def tool_names_in(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Each expression by which a dispatcher may read the name of the tool from its arguments, with its value."""
    found = {name: value for name, value in arguments.items() if name in NAME_PARAMETERS}
    holders = dict(arguments)
    for field, into in (("function", holders), ("name", found)):
        for text, holder in list(holders.items()):
            if type(holder) is dict:
                into[f"{text}[{field!r}]"] = holder.get(field)
            elif holder is not None:
                into[f"{text}.{field}"] = inspect.getattr_static(holder, field, None)
    return {text: value for text, value in found.items() if type(value) is str and value.split() == [value]}


class ToolCode:
    """The code of one tool as it is now. It starts from its `functions`, and from `scripts` that count whole."""

    def __init__(self, functions: Sequence[CodeType], scripts: Sequence[str], folder: str) -> None:
        self.functions, self.scripts = functions, [_real(each) for each in scripts]
        self.files = list(dict.fromkeys([*(_real(each.co_filename) for each in functions), *self.scripts]))
        self.own_file = self.files[0]
        self._folders = [_above_packages(self.own_file), folder]
        self._paths: dict[str, str | None] = {}
        self._outlines: dict[str, Outline | None] = {}

    def after(self, trace: Trace, known: Mapping[str, str]) -> Code:
        """For a run that has just been watched."""
        ran: defaultdict[str, set[str]] = defaultdict(set)
        names: dict[str, str | None] = {}
        own = {each.co_filename for each in self.functions}
        for code, module in list(trace.called.values()):
            if code.co_filename not in own and not is_the_projects(code.co_filename):
                continue
            path = _real(code.co_filename)
            if path != self.own_file and path not in names:
                names[path] = self._name_for(path, str(module))
            if (path == self.own_file or names[path]) and (part := self.part_of(code)):
                ran[path].add(part)
        seen = {(code.co_filename, code.co_firstlineno) for code, _ in list(trace.called.values())}
        is_whole = trace.whole and any((each.co_filename, each.co_firstlineno) in seen for each in self.functions)
        return _Reach(self, ran, known, is_whole).code({path: name for path, name in names.items() if name})

    def reread(self, recorded: Code) -> tuple[Code, Code]:
        """A recorded run's code as it reads now, and what to watch if the run's result is kept."""
        now = self._now(recorded)
        if not recorded or [row[1:] for row in now] == [tuple(row[1:]) for row in recorded]:
            return now, now
        # Nobody has watched the new code run, and the tool may have another name by now.
        texts = "".join(map(source_of, self._outlines))
        words = [
            word for word in recorded[0][1].split() if "=" not in word or _is_quoted(word.partition("=")[2], texts)
        ]
        return now, self._now([("", " ".join([*words, UNWATCHED]), ""), *recorded[1:]])

    def _now(self, recorded: Code) -> Code:
        """For the same functions as in a recorded run. With none, for all that the tool's functions name."""
        words = recorded[0][1].split() if recorded else [UNWATCHED]
        known = dict(word.split("=", 1) for word in words if "=" in word)
        ran = {self.own_file: {word for word in words if "=" not in word and word != UNWATCHED}}
        names = {}
        for name, parts, _ in recorded[1:]:
            if path := self.find(name):
                names[path] = name
                ran.setdefault(path, set()).update(parts.split())
        return _Reach(self, ran, known, UNWATCHED not in words).code(names)

    def text_digests(self) -> list[tuple[str, str]]:
        """The name of each of the tool's own files, with the digest that cassettes of formats 1 and 2 have for it."""
        return [(os.path.basename(path), _digest_of(source_of(path))[:16]) for path in self.files]

    def outline(self, path: str) -> Outline | None:
        if path not in self._outlines:
            self._outlines[path] = outline_of(source_of(path))
        return self._outlines[path]

    def part_of(self, code: CodeType) -> str | None:
        outline = self.outline(_real(code.co_filename))
        if outline is None:
            return None
        return LOOSE if code.co_name == LOOSE else outline.name_at(code.co_firstlineno)

    def find(self, name: str) -> str | None:
        """The project's file with a name such as `shop/billing.py`. A cassette may have given the name."""
        if name not in self._paths:
            is_plain = name.endswith(".py") and "\0" not in name and not {"", ".", ".."} & set(name.split("/"))
            self._paths[name] = next(map(_real, self._places_of(name)), None) if is_plain else None
        return self._paths[name]

    def _places_of(self, name: str) -> Iterator[str]:
        module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        loaded = inspect.getattr_static(sys.modules.get(module), "__file__", None)
        if isinstance(loaded, str) and loaded.endswith(os.sep + name):
            yield from filter(is_the_projects, [loaded])
            return
        package = inspect.getattr_static(sys.modules.get(module.partition(".")[0]), "__file__", None)
        of_package = [_above_packages(package)] if isinstance(package, str) else []
        for folder in map(os.path.abspath, (*of_package, *self._folders, *sys.path)):
            path = os.path.join(folder, name)
            is_there = is_the_projects(path) and os.path.isfile(path)
            if is_there and os.path.realpath(path).startswith(os.path.join(os.path.realpath(folder), "")):
                yield path

    def _name_for(self, path: str, module: str) -> str | None:
        """A name that `find` takes to this file, in any checkout of the project."""
        stem = module.replace(".", "/")
        for name in (f"{stem}.py", f"{stem}/__init__.py", *(os.path.relpath(path, each) for each in self._folders)):
            if self.find(name) == path:
                return name
        return None


def _is_quoted(word: str, source: str) -> bool:
    return f'"{word}"' in source or f"'{word}'" in source


def _digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _real(path: str) -> str:
    """One spelling for each file. The source of a notebook's cell or of `python -c` is in no file."""
    return os.path.realpath(path) if os.path.isfile(path) else path


def _above_packages(path: str) -> str:
    folder = os.path.dirname(os.path.abspath(path))
    while os.path.isfile(os.path.join(folder, "__init__.py")) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return folder


class _Reach:
    """Follows names from the functions that ran. In a run that `was_watched` whole, other functions do not count."""

    def __init__(
        self, tool: ToolCode, ran: Mapping[str, set[str]], known: Mapping[str, str], was_watched: bool
    ) -> None:
        self._tool, self._ran, self._known, self._was_watched = tool, ran, known, was_watched
        self._texts: defaultdict[str, set[str]] = defaultdict(set)  # by path
        self._names: dict[str, str] = {}  # of the files that an import led to
        self._needed: dict[str, str] = {}
        self._seen: set[object] = set()
        self._left: list[tuple[str, str, str | None, bool]] = []
        self._classes: set[tuple[str, str]] = set()
        self._attributes: set[str] = set()
        self._own = [(_real(each.co_filename), tool.part_of(each)) for each in tool.functions]

    def code(self, names: Mapping[str, str]) -> Code:
        tool = self._tool
        for path in (*tool.scripts, *(path for path, part in self._own if part is None)):
            outline = tool.outline(path)
            self._texts[path].add(
                " ".join(PlainCode([outline.tree], {}, whole=True).words) if outline else source_of(path)
            )
        for path, part in (*self._own, *((path, part) for path, parts in self._ran.items() for part in parts)):
            self._add(path, part or "", runs=True)
        while self._left:
            while self._left:
                self._read(*self._left.pop())
            for path, name in list(self._classes):
                for attribute in self._attributes:
                    self._add(path, f"{name}.{attribute}")
        words = {path: sorted(self._ran.get(path, ())) for path in (tool.own_file, *self._texts)}
        words[tool.own_file] += [f"{text}={value}" for text, value in sorted(self._needed.items())]
        words[tool.own_file] += [] if self._was_watched else [UNWATCHED]
        names = {**self._names, **names}
        rows = [
            (names.get(path) or os.path.basename(path), " ".join(words[path]), self._digest(path)) for path in words
        ]
        return [(os.path.basename(tool.own_file), *rows[0][1:]), *sorted(rows[1:])]

    def _digest(self, path: str) -> str:
        return _digest_of("\n".join(sorted(self._texts[path])))[:12]

    def _add(self, path: str, name: str, key: str | None = None, runs: bool = False) -> None:
        outline = self._tool.outline(path)
        if outline and name in outline.parts and (path, name, key, runs) not in self._seen:
            self._seen.add((path, name, key, runs))
            self._left.append((path, name, key, runs))

    def _read(self, path: str, name: str, key: str | None, runs: bool) -> None:
        outline = self._tool.outline(path)
        assert outline is not None
        nodes = outline.parts[name]
        function = nodes[-1] if isinstance(nodes[-1], FUNCTIONS) else None
        is_cached = function and any("cache" in ast.unparse(each) for each in function.decorator_list)
        ran = (path, name) in self._own or name in self._ran.get(path, ())
        if function and self._was_watched and not (runs or is_cached):
            return
        reading = _reading_of(outline, name, tuple(self._known.items()) if (path, name) in self._own else (), key)
        if reading.needs_known:
            self._needed = dict(self._known)
        self._texts[path].add(" ".join([name, *reading.words]))
        self._attributes |= reading.attributes
        owner = name.rpartition(".")[0]
        if owner in outline.classes:
            self._classes.add((path, owner))
        if name in outline.classes:
            self._classes.add((path, name))
            for special in [each for each in outline.parts if each.startswith(f"{name}.__")]:
                self._add(path, special)
        local = _locals_of(function) if function else set()
        for use in reading.uses:
            if use.path[0] not in local:
                # What a value was made by ran before the tool did, and so was not seen.
                self._resolve(path, name, use._replace(is_called=use.is_called and not (function and ran)))

    def _resolve(self, path: str, scope: str, use: Use) -> None:
        """Add what a name means in a scope, or in the nearest one around it."""
        outline = self._tool.outline(path)
        if outline is None or (path, scope, use) in self._seen:
            return
        self._seen.add((path, scope, use))
        first, rest = use.path[0], use.path[1:]
        steps = scope.split(".") if scope else []
        for depth in range(len(steps), -1, -1):
            around = ".".join(steps[:depth])
            name = f"{around}.{first}" if around else first
            if around not in outline.classes and (name in outline.parts or name in outline.imports):
                self._add(path, name, None if rest else use.key, use.is_called)
                for imported in outline.imports.get(name, ()):
                    self._texts[path].add(f"{name} from {imported.level} {'.'.join(imported.path)}")
                    self._import(path, imported, use._replace(path=(*imported.path, *rest)))
                return
        for imported in outline.imports.get("*", ()):
            self._import(path, imported, use._replace(path=(*imported.path[:-1], *use.path)))

    def _import(self, importer: str, imported: Import, use: Use) -> None:
        """Add what a dotted path means in the project's files, none of which is loaded for this."""
        package: list[str] = []
        if imported.level:
            name = self._names.get(importer) or os.path.relpath(importer, _above_packages(importer))
            package = name.split("/")[: -imported.level]
        for length in range(len(use.path) - 1, -1 if package else 0, -1):
            stem = "/".join([*package, *use.path[:length]])
            for name in (f"{stem}.py", f"{stem}/__init__.py"):
                if path := self._tool.find(name):
                    self._names.setdefault(path, name)
                    self._resolve(path, "", use._replace(path=use.path[length:]))
                    return


@functools.lru_cache(maxsize=4096)
def _reading_of(outline: Outline, name: str, known: tuple[tuple[str, str], ...], key: str | None) -> PlainCode:
    nodes = outline.parts[name]
    return PlainCode(nodes, with_aliases(nodes[-1], dict(known)) if isinstance(nodes[-1], FUNCTIONS) else {}, key)


@functools.lru_cache(maxsize=4096)
def _locals_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    """The parameters and variables of a function, which hide the file's names."""
    shared = {
        name for each in ast.walk(function) if isinstance(each, (ast.Global, ast.Nonlocal)) for name in each.names
    }
    assigned = {
        each.id for each in ast.walk(function) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
    }
    return ({each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)} | assigned) - shared
