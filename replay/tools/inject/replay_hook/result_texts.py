"""The value of a held function, where there is only the text that the model got, as in a log.

That text may be the function's value, or what the agent made of a dict or a list. The code tells which.
"""

from __future__ import annotations

import ast
import inspect
import json
import linecache
import re
import sys
from contextlib import suppress
from typing import Any

from .tracebacks import GENERATED_FILE

DATA_TYPE = re.compile(r"(?:typing\.|collections\.abc\.|<class ')?(?:dict|list|mapping|sequence)\b", re.IGNORECASE)
TEXT_TYPE = re.compile(r"(?:<class ')?str'?>?")
DATA_NODES = (ast.Dict, ast.List, ast.DictComp, ast.ListComp)
USES_OF_DATA = ("get", "items", "keys", "values")


def value_from(text: str, function: Any) -> Any:
    """Call it while the function is being called."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(text)
            return value if _gives_data(inspect.unwrap(function), isinstance(value, (dict, list))) else text
    return text


def _gives_data(function: Any, is_container: bool) -> bool:
    declared = str(function.__annotations__.get("return", ""))
    if TEXT_TYPE.fullmatch(declared):
        return False
    nodes = _nodes_in(function.__code__.co_filename, function.__code__.co_firstlineno)
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    if any(_called(each) == "dumps" for each in returned):
        return False
    says_so = DATA_TYPE.match(declared) or any(isinstance(each, DATA_NODES) for each in returned)
    return bool(is_container and says_so) or _is_used_as_data(function.__name__)


def _is_used_as_data(name: str) -> bool:
    """Whether the caller writes the function's value as JSON, or looks into it."""
    frame = sys._getframe()
    while frame.f_back and (
        frame.f_globals.get("__package__") == __package__ or frame.f_code.co_filename == GENERATED_FILE
    ):
        frame = frame.f_back
    nodes, line = _nodes_in(frame.f_code.co_filename, frame.f_lineno), frame.f_lineno

    def is_the_call(node: ast.AST | None) -> bool:
        node = node.value if isinstance(node, ast.Await) else node
        is_here = isinstance(node, ast.Call) and node.lineno == line
        return is_here and (_called(node) == name or isinstance(getattr(node, "func", None), ast.Subscript))

    assigned = (node for node in nodes if isinstance(node, ast.Assign) and is_the_call(node.value))
    names = {target.id for node in assigned for target in node.targets if isinstance(target, ast.Name)}
    used = map(_taken_for_data, nodes)
    return any(is_the_call(each) or (isinstance(each, ast.Name) and each.id in names) for each in used)


def _taken_for_data(node: ast.AST) -> ast.AST | None:
    """The `x` of `dumps(x)`, `x.get` or `x["key"]`."""
    if isinstance(node, ast.Call) and _called(node) == "dumps" and node.args:
        return node.args[0]
    if isinstance(node, ast.Attribute) and node.attr in USES_OF_DATA:
        return node.value
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
        return node.value
    return None


def _called(node: ast.AST | None) -> str | None:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", None) or getattr(function, "id", None)


def _nodes_in(file: str, line: int) -> list[ast.AST]:
    """The syntax of the innermost function that has this line, or else of the whole file."""
    try:
        module = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    scope: ast.AST = module
    for node in ast.walk(module):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            first = min(each.lineno for each in (node, *node.decorator_list))
            scope = node if first <= line <= (node.end_lineno or 0) else scope
    return list(ast.walk(scope))
