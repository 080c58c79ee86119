"""A Python file as named parts, each of which reads the same with any comments, any layout and in any Python."""

from __future__ import annotations

import ast
import functools
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from . import link

LOOSE = "<module>"  # the part with the statements that give no name a value
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
NO_BEHAVIOUR = {"ctx", "kind", "type_comment", "type_ignores", "returns", "type_params"}
FILLING_METHODS = {"add", "append", "extend", "insert", "update", "setdefault", "remove", "discard", "pop", "register"}
# Each user has their own, and a digest would let a guess at it be tested.
CREDENTIAL = re.compile(r"(?i)(key|token|secret|passw(or)?d|dsn)$")


class Import(NamedTuple):
    """One imported name: the `level` dots and the words of its path."""

    level: int
    path: tuple[str, ...]


class Use(NamedTuple):
    """A name that some code reads, with the attributes after it. `key` is the one entry that it looks up there."""

    path: tuple[str, ...]
    key: str | None = None
    is_called: bool = False


class Outline:
    """The statements that give each name its value. A name in a class or a function is dotted, as in `Shop.refund`."""

    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.parts: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self.imports: defaultdict[str, list[Import]] = defaultdict(list)
        self.classes: set[str] = set()
        self._spans: list[tuple[int, int, str]] = []  # an inner one comes after its outer one
        self._read(tree.body, "", ())

    def name_at(self, line: int) -> str | None:
        """The part whose code starts on this line."""
        return next((name for first, last, name in reversed(self._spans) if first <= line <= last), None)

    def _read(self, body: list[Any], scope: str, conditions: tuple[ast.AST, ...]) -> None:
        for node in body:
            if isinstance(node, DEFINITIONS):
                name = scope + node.name
                self.parts[name] += [*conditions, node]
                first = min(each.lineno for each in (node, *node.decorator_list))
                self._spans.append((first, node.end_lineno or first, name))
                if isinstance(node, ast.ClassDef):
                    self.classes.add(name)
                self._read(node.body, f"{name}.", ())
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                for bound, imported in _imports_in(node):
                    self.imports[scope + bound].append(imported)
            elif hasattr(node, "body") or hasattr(node, "cases"):
                heads = [getattr(node, field) for field in ("test", "iter", "subject") if hasattr(node, field)]
                for item in getattr(node, "items", ()):
                    for name in _names_set(item.optional_vars):
                        self.parts[scope + name].append(item)
                for block in ("body", "handlers", "cases", "orelse", "finalbody"):
                    self._read(getattr(node, block, []), scope, (*conditions, *heads))
            elif not _is_docstring(node):
                self._read_statement(node, scope, conditions)

    def _read_statement(self, node: Any, scope: str, conditions: tuple[ast.AST, ...]) -> None:
        targets = list(getattr(node, "targets", None) or filter(None, [getattr(node, "target", None)]))
        method = node.value.func if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
        if isinstance(method, ast.Attribute) and method.attr in FILLING_METHODS:
            targets.append(method.value)
        owner = scope[:-1].rpartition(".")[0]
        names = [
            f"{owner}.{name[5:]}" if name.startswith("self.") and owner in self.classes else scope + name
            for target in targets
            for name in _names_set(target)
        ]
        is_text = isinstance(getattr(getattr(node, "value", None), "value", None), str)
        for name in names or [scope + LOOSE]:
            if not (is_text and CREDENTIAL.search(name)):
                self.parts[name] += [*conditions, node]
            if not scope or scope[:-1] in self.classes:  # for a lambda in it
                self._spans.append((node.lineno, node.end_lineno, name))


@functools.lru_cache(maxsize=256)
def outline_of(source: str) -> Outline | None:
    """None for a file that is no Python."""
    try:
        with link.parsing, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has given them when it loaded the file
            return Outline(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return None


def _imports_in(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Import]]:
    for alias in node.names:
        words = tuple(alias.name.split("."))
        if isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            yield alias.asname or alias.name, Import(node.level, (*module, *words))
        else:
            yield alias.asname or words[0], Import(0, words if alias.asname else words[:1])


def _names_set(target: ast.AST | None) -> list[str]:
    if isinstance(target, (ast.Tuple, ast.List)):
        return [name for each in target.elts for name in _names_set(each)]
    if isinstance(target, ast.Attribute) and _path_of(target.value) == ("self",):
        return [f"self.{target.attr}"]
    if isinstance(target, (ast.Attribute, ast.Subscript, ast.Starred)):
        return _names_set(target.value)
    return [target.id] if isinstance(target, ast.Name) else []


def _path_of(node: ast.AST) -> tuple[str, ...]:
    """The words of `a.b.c`, or none for any other expression."""
    words = []
    while isinstance(node, ast.Attribute):
        words.append(node.attr)
        node = node.value
    return (node.id, *reversed(words)) if isinstance(node, ast.Name) else ()


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _text_in(node: object) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


class PlainCode:
    """Some statements as `words`, with the names and the attributes that they use.

    `known` has the value of expressions such as `call.name`, and the branches for other values are left out. With a
    `key`, so are a table's other entries. That is why a new tool changes nothing for the calls of the old ones.
    """

    def __init__(self, nodes: list[Any], known: Mapping[str, str], key: str | None = None, whole: bool = False) -> None:
        self.words: list[str] = []
        self.uses: list[Use] = []
        self.attributes: set[str] = set()
        self.needs_known = False  # to choose a branch or an entry
        self._known, self._whole = known, whole
        # No recursion, since a long chain of `elif` or `+` is a deep tree.
        left: list[Any] = [_with_only(key, node) for node in reversed(nodes)]
        while left:
            item = left.pop()
            if isinstance(item, str):
                self.words.append(item)
            elif isinstance(item, list):
                left += reversed(item)
            elif item is not None:
                left += reversed(self._inside(item))

    def _inside(self, node: Any) -> list[Any]:
        if _is_docstring(node):
            return []
        if isinstance(node, ast.Constant):
            return [hex(node.value) if type(node.value) is int else ascii(node.value)]
        if path := _path_of(node):
            return self._use(Use(path))
        if (branch := self._branch_taken(node)) is not None:
            return branch
        fields = {name: value for name, value in ast.iter_fields(node) if name not in NO_BEHAVIOUR}
        fields.update(self._simpler_fields(node))
        # Each Python has some new fields, which are empty in code that an older one can run.
        filled = [[name, _listed(value)] for name, value in sorted(fields.items()) if value not in (None, [])]
        return [f"({type(node).__name__}", filled, ")"]

    def _simpler_fields(self, node: Any) -> dict[str, Any]:
        if isinstance(node, ast.Attribute):
            self.attributes.add(node.attr)
        elif isinstance(node, ast.arg):
            return {"annotation": None}
        elif isinstance(node, ast.JoinedStr):
            return {"values": [each for each in node.values if _text_in(each) != ""]}
        elif isinstance(node, FUNCTIONS):
            return {"decorator_list": [_decorator(each) for each in node.decorator_list]}
        elif isinstance(node, ast.ClassDef) and not self._whole:
            return {"body": [each for each in node.body if isinstance(each, ast.AnnAssign)]}
        elif isinstance(node, ast.Subscript):
            return self._lookup("value", node.value, node.slice)
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.In, ast.NotIn)) and len(node.ops) == 1:
            return self._lookup("comparators", node.comparators[0], node.left)
        elif isinstance(node, ast.Call) and (path := _path_of(node.func)):
            is_lookup = len(path) > 1 and path[-1] == "get" and node.args
            found = self._lookup("func", node.func.value, node.args[0]) if is_lookup else {}  # type: ignore[attr-defined]
            return found or {"func": self._use(Use(path, is_called=True))}
        return {}

    def _use(self, use: Use) -> list[str]:
        self.uses.append(use)
        self.attributes.update(use.path[1:])
        return [".".join(use.path)]

    def _value_of(self, node: ast.AST) -> str | None:
        is_plain = self._known and isinstance(node, (ast.Name, ast.Attribute, ast.Subscript))
        return self._known.get(ast.unparse(node)) if is_plain else None

    def _lookup(self, field: str, table: ast.AST, index: ast.AST) -> dict[str, Any]:
        key = self._value_of(index)
        if key is None:
            return {}
        self.needs_known = True
        path = _path_of(table)
        return {field: self._use(Use(path, key)) if path else [_with_only(key, table)]}

    def _branch_taken(self, node: Any) -> list[Any] | None:
        """The statements that an `if` or a `match` comes to, if that is known."""
        if isinstance(node, ast.If) and isinstance(test := node.test, ast.Compare) and len(test.ops) == 1:
            value, other = self._value_of(test.left), test.comparators[0]
            choices = {ast.Eq: [other], ast.In: getattr(other, "elts", [None])}.get(type(test.ops[0]), [None])
            texts = [_text_in(each) for each in choices]
            if value is not None and None not in texts:
                self.needs_known = True
                return node.body if value in texts else node.orelse
        if hasattr(node, "cases") and (value := self._value_of(node.subject)) is not None:
            for case in node.cases:
                text = _text_in(getattr(case.pattern, "value", None))
                if text is None or (text == value and case.guard):
                    break
                if text == value:
                    self.needs_known = True
                    return list(case.body)
        return None


def _listed(value: Any) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    return [each if isinstance(each, (ast.AST, list)) else str(each) for each in values]


def _decorator(node: Any) -> list[Any]:
    """Without what describes the tool, and not as a use: `@agent.tool` would lead to the agent's prompt."""
    if not isinstance(node, ast.Call):
        return [".".join(_path_of(node))]
    settings = [each for each in (*node.args, *node.keywords) if not _describes(each)]
    return [".".join(_path_of(node.func)), *settings]


def _describes(argument: ast.AST) -> bool:
    return getattr(argument, "arg", None) in ("name", "description")


def _with_only(key: str | None, node: Any) -> Any:
    """A dict, or a statement that fills one, without the entries that have other keys."""
    if key is None:
        return node
    if isinstance(node, ast.Dict):
        kept = [(name, node.values[at]) for at, name in enumerate(node.keys) if _text_in(name) in (key, None)]
        return ast.Dict([name for name, _ in kept], [value for _, value in kept])
    if isinstance(node, (ast.Assign, ast.AnnAssign)):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        if all(isinstance(each, ast.Name) for each in targets):
            return _with_only(key, node.value)
        if all(_text_in(getattr(each, "slice", None)) not in (key, None) for each in targets):
            return None
    return node


def _names_bound_in(function: ast.AST) -> list[str]:
    """The name of each variable that a function assigns, as often as it does."""
    stored = (each for each in ast.walk(function) if isinstance(getattr(each, "ctx", None), ast.Store))
    return [name for each in stored if not isinstance(each, (ast.Tuple, ast.List)) for name in _names_set(each)]


def with_aliases(function: Any, known: Mapping[str, str]) -> dict[str, str]:
    """Of the values of a function's parameters, those that it leaves alone, and those that it gives a shorter name."""
    if not known:
        return {}
    bound = _names_bound_in(function)
    bound += [each.arg for each in ast.walk(function) if isinstance(each, ast.arg)]
    steady = {text: value for text, value in known.items() if bound.count(re.split(r"\W", text)[0]) == 1}
    for node in function.body:
        if isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
            is_pairs = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
            for name, source in zip(target.elts, value.elts) if is_pairs else [(target, value)]:  # type: ignore[attr-defined]  # noqa: B905
                if isinstance(name, ast.Name) and bound.count(name.id) == 1 and ast.unparse(source) in steady:
                    steady[name.id] = steady[ast.unparse(source)]
    return steady
