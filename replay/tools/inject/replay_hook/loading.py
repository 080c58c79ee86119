"""Puts the hook on a named function as its file is loaded, so that every reference to it is to the hooked one."""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from . import clients, link

HELPER = "__replay_hook__"


def install(names: list[str], home: str | None) -> None:
    get_code = SourceFileLoader.get_code

    def hooked_code(self: SourceFileLoader, module: str) -> CodeType | None:
        wanted = _wanted(names, module, self.path)
        return (wanted and _compiled(self.get_data(self.path), self.path, wanted)) or get_code(self, module)

    def on_start(event: str, args: tuple[Any, ...]) -> None:
        if not event.startswith("cpython.run_"):
            return
        if home and event in ("cpython.run_module", "cpython.run_command") and sys.path[0] in ("", os.getcwd()):  # noqa: PTH109
            notice = os.environ.get(link.STARTING_VARIABLE)
            if notice and not os.path.exists(notice):  # noqa: PTH110
                sys.path.append(home)  # a tool, such as `python -m pytest`, must find the copy's modules first
            else:
                sys.path[0] = home  # in a fork's copy of the workspace, code still comes from the user's folder
        if names and event == "cpython.run_file":
            path = os.fspath(args[0])
            _run_main(SourceFileLoader("__main__", path).get_data(path), path, names)
        if names and event == "cpython.run_command":
            _run_main(args[0].encode(), "<string>", names)

    clients.patch()
    if names:
        SourceFileLoader.get_code = hooked_code  # type: ignore[method-assign,assignment]
        setattr(builtins, HELPER, _hook_named)
    if names or home:
        on_start.__cantrace__ = True  # type: ignore[attr-defined]  # the script runs inside it, debugger and all
        sys.addaudithook(on_start)


def _hook_named(name: str) -> Any:
    from .wrapping import hooked

    return lambda function: hooked(function, name)


def _wanted(names: list[str], module: str, path: str) -> list[str]:
    """The names that may be meant in this module. A bare name means the user's own code."""
    installed = link.is_installed(path) or module.startswith(f"{__package__}.")  # ours may lie in a clone
    stem = os.path.basename(path).rpartition(".")[0]  # noqa: PTH119
    spellings = (module, stem, f"{stem}.py")
    return [name for name in names if (name.rpartition(":")[0] in spellings if ":" in name else not installed)]


def _run_main(source: bytes, path: str, names: list[str]) -> None:
    """Python compiles the main script by itself, so a hooked one has to be run from here."""
    wanted = [name for name in names if ":" not in name] + _wanted(names, "__main__", path)
    code = _compiled(source, path, wanted)
    if code is None:
        return
    namespace = vars(sys.modules["__main__"])
    if path == "<string>":
        import linecache

        linecache.cache[path] = (len(source), None, source.decode().splitlines(keepends=True), path)
    else:
        namespace.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    try:
        exec(code, namespace)
    except Exception as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        raise SystemExit(1) from None
    raise SystemExit(0)


def _compiled(source: bytes, path: str, names: list[str]) -> CodeType | None:
    """The file with a decorator on each named function, or None if it defines none."""
    if not any(name.replace(":", ".").rpartition(".")[2].encode() in source for name in names):
        return None
    import ast

    found: list[tuple[ast.FunctionDef | ast.AsyncFunctionDef, str]] = []

    def visit(node: ast.AST, scope: str) -> None:
        for child in ast.iter_child_nodes(node):
            named = isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))
            inner = f"{scope}.{child.name}" if named else scope  # type: ignore[attr-defined]
            if isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef)):
                found.extend((child, name) for name in names if inner.endswith("." + name.rpartition(":")[2]))
            visit(child, inner)

    try:
        with link.parsing:
            tree = ast.parse(source, path)
    except SyntaxError:
        return None  # Python's own report is the better one
    visit(tree, "")
    for function, name in dict.fromkeys(found):
        decorator = ast.Call(ast.Name(HELPER, ast.Load()), [ast.Constant(name)], [])
        function.decorator_list.append(ast.fix_missing_locations(ast.copy_location(decorator, function)))
    return compile(tree, path, "exec", dont_inherit=True) if found else None
