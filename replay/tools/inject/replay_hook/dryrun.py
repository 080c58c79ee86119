"""Runs a tool up to its first side effect, so that a guard written inside it gets its say."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import CodeType, FunctionType
from typing import Any

from . import link
from .values import replayed

SIDE_EFFECTS = (
    *("open", "os.", "subprocess.", "socket.", "shutil.", "glob.", "pathlib.", "tempfile.", "sqlite3.", "mmap."),
    *("urllib.", "http.", "ftplib.", "smtplib.", "imaplib.", "poplib.", "webbrowser.", "pty.", "fcntl.", "syslog."),
    *("ctypes.dlopen", "_thread.start", "_posixsubprocess.", "builtins.input"),
)
CUT, RESUME = "<replay: cut>", "<replay: resume>"


@functools.cache
def watch_side_effects() -> None:
    def audit(event: str, args: tuple[Any, ...]) -> None:
        dry_run = link.dry_run.get()
        if dry_run is not None and event.startswith(SIDE_EFFECTS) and not _loading_code(event):
            dry_run.cut()

    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def watched_submit(*args: Any, **kwargs: Any) -> Any:
        # A pool's thread would not know that this is a dry run.
        if dry_run := link.dry_run.get():
            dry_run.cut()
        return submit(*args, **kwargs)

    sys.addaudithook(audit)
    ThreadPoolExecutor.submit = watched_submit  # type: ignore[method-assign]


def _loading_code(event: str) -> bool:
    """Reading a module for an import is no side effect of the tool's."""
    frame = sys._getframe(1).f_back
    return event in ("open", "os.listdir") and frame is not None and "importlib._bootstrap" in frame.f_code.co_filename


def resumable(function: FunctionType) -> Callable[..., Any]:
    """A copy of a tool in which a cut in `result = ...` gives `result` the recorded value, if `return result` follows.

    A guard notes a failure after the tool has run. Without this, a dry run would never reach that line.
    """
    with link.parsing:
        code = _resumable_code(function.__code__)
    if code is None:
        return function
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


@functools.cache
def _resumable_code(original: CodeType) -> CodeType | None:
    try:
        tree = ast.parse("".join(linecache.getlines(original.co_filename)))
    except SyntaxError:
        return None
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and node.name == original.co_name:
            _Resume(node).generic_visit(node)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module = compile(ast.fix_missing_locations(tree), original.co_filename, "exec", flags, dont_inherit=True)

    def identity(code: CodeType) -> tuple[object, ...]:
        return code.co_name, code.co_firstlineno, code.co_freevars

    for code in _nested(module):
        if identity(code) == identity(original):
            swaps: dict[str, object] = {CUT: link.Cut, RESUME: _resume}
            return code.replace(co_consts=tuple(swaps.get(c, c) if isinstance(c, str) else c for c in code.co_consts))
    return None


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _resume() -> Any:
    dry_run = link.dry_run.get()
    assert dry_run is not None
    return dry_run.own_value(replayed(dry_run.outcome))


class _Resume(ast.NodeTransformer):
    def __init__(self, function: ast.AST) -> None:
        returns = (node.value for node in ast.walk(function) if isinstance(node, ast.Return))
        self._returned = {value.id for value in returns if isinstance(value, ast.Name)}

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            return node
        if isinstance(node, ast.Assign):
            return self._guarded(node, node.targets[0])
        return self._guarded(node, node.target) if isinstance(node, ast.AnnAssign) else self.generic_visit(node)

    def _guarded(self, assignment: ast.stmt, target: ast.expr) -> ast.stmt:
        if not isinstance(target, ast.Name) or target.id not in self._returned:
            return assignment
        resume = ast.Call(ast.Attribute(ast.Constant(RESUME), "__call__", ast.Load()), [], [])
        handler = ast.ExceptHandler(ast.Constant(CUT), None, [ast.Assign([target], resume)])
        return ast.copy_location(ast.Try([assignment], [handler], [], []), assignment)
