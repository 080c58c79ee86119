"""From `NAME[=VALUE][,KEY=VALUE]...`, `file.py:Name`, a class or an object to something that makes fresh guards."""

import copy
import importlib.util
import inspect
import re
import sys
import zlib
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from replay.errors import GuardError
from replay.guards.base import Guard
from replay.guards.counting import MaxCalls, MaxTurns, NoRetry, Repeat
from replay.guards.curate import Curator
from replay.guards.spending import Cap, MaxCost, MaxTotalTokens
from replay.guards.spiral import Spiral
from replay.guards.stall import Stall
from replay.model.prices import Price

BUILT_IN: dict[str, type[Guard]] = {
    "spiral": Spiral,
    "no-retry": NoRetry,
    "repeat": Repeat,
    "max-turns": MaxTurns,
    "stall": Stall,
    "max-calls": MaxCalls,
    "max-cost": MaxCost,
    "max-total-tokens": MaxTotalTokens,
    "curate": Curator,
}
LOOP_GUARDS = (Spiral, NoRetry, Repeat)
SWEEP = re.compile(r"(?<==)(\d{1,9})\.\.(\d{1,9})(?=,|$)")
MAX_SWEEP = 200

GuardLike = str | Guard | type[Guard]


class Spec(NamedTuple):
    """A guard as the user named it, and the way to make a fresh one."""

    label: str
    make: Callable[[], Guard]
    shared: bool = False
    exempt: frozenset[str] = frozenset()
    reset_on_user: bool = False
    is_cap: bool = False
    uses_price_list: bool = False  # it caps dollars, and has no price from the user
    withholds: bool = False  # when a call that it refused is made again, the tool is withheld for a turn


def specs_for(guards: GuardLike | Iterable[GuardLike], price: Price | None = None) -> list[Spec]:
    """Read one guard or many. `price` is the command's, and holds for a cap on cost that has none of its own."""
    return [spec_for(guard, price) for guard in ([guards] if isinstance(guards, str | Guard | type) else guards)]


def spec_for(guard: GuardLike, price: Price | None = None) -> Spec:
    if isinstance(guard, str):
        spec = _parse(guard)
    elif isinstance(guard, Guard):
        spec = Spec(type(guard).__name__, partial(copy.deepcopy, guard), guard.shared)
    elif isinstance(guard, type) and issubclass(guard, Guard):
        spec = Spec(guard.__name__, guard, guard.shared)
    else:
        raise GuardError(f"{guard!r} is no guard: give a name such as 'spiral', or a subclass of replay.Guard")
    try:
        made = spec.make()
    except Exception as error:
        raise GuardError(f"guard {spec.label!r} cannot be made: {error}") from error
    if isinstance(made, MaxCost) and made.price is None and price is not None:
        made.price = price
        spec = spec._replace(make=partial(copy.deepcopy, made))
    uses_price_list = isinstance(made, MaxCost) and made.price is None
    return spec._replace(is_cap=isinstance(made, Cap), uses_price_list=uses_price_list)


def sweep(text: str) -> list[str]:
    """The guards that a range stands for: `repeat=2..4` gives three."""
    found = SWEEP.search(text)
    if found is None:
        return [text]
    values = range(int(found[1]), int(found[2]) + 1)
    if not 0 < len(values) <= MAX_SWEEP or SWEEP.search(text, found.end()):
        raise GuardError(f"guard {text!r}: give one rising range of at most {MAX_SWEEP} values, as in repeat=2..6")
    return [f"{text[: found.start()]}{value}{text[found.end() :]}" for value in values]


def with_full_path(text: str) -> str:
    """The same guard, named so that it is found from any folder."""
    name = re.split("[,=]", text)[0]
    file, _, class_name = name.strip().rpartition(":")
    return f"{Path(file).absolute()}:{class_name}{text[len(name) :]}" if file else text


class GuardOption(NamedTuple):
    """An option of a built-in guard. The one that is not `by_name` is written straight after the guard's name."""

    name: str
    default: str | None
    by_name: bool


def options_of(name: str) -> list[GuardOption]:
    options = []
    for each in inspect.signature(BUILT_IN[name]).parameters.values():
        default = None if each.default in (each.empty, None) else str(each.default).lower()
        options.append(GuardOption(each.name, default, each.kind is each.KEYWORD_ONLY))
    return options


def usage_of(name: str) -> str:
    """How a built-in guard is written, with its defaults."""
    text = name
    for option in options_of(name):
        value = option.default or option.name.upper()
        text += f",{option.name}={value}" if option.by_name else f"={value}"
    return text


def name_in(text: str) -> str:
    """A guard without its settings: a built-in's name in lower case, or file.py:Name."""
    name = re.split("[,=]", text)[0].strip()
    return name.lower() if name.lower() in BUILT_IN else name


def _parse(text: str) -> Spec:
    head, *pairs = (piece.strip() for piece in text.split(","))
    name, has_value, value = head.partition("=")
    kind = _find_class(name.strip())
    options = {}
    for pair in pairs:
        key, has_option_value, option = (piece.strip() for piece in pair.partition("="))
        if not has_option_value or key in options:
            raise GuardError(f"guard {text!r}: write each option once, as KEY=VALUE, and not as {pair!r}")
        options[key] = option
    exempt = frozenset(filter(None, options.pop("exempt", "").split("+")))
    reset = options.pop("reset", None)
    if reset is not None and (reset != "user" or kind.shared):
        fix = "it covers the whole run, so it cannot be reset" if kind.shared else "the only reset is reset=user"
        raise GuardError(f"guard {text!r}: {fix}")
    withholds = _withholds(text, kind, options)
    args = [_typed(value.strip())] if has_value else []
    keywords = {key.replace("-", "_"): _typed(option) for key, option in options.items()}
    try:
        inspect.signature(kind).bind(*args, **keywords)
    except TypeError as error:
        fix = f"; write it as {usage_of(name.lower())}" if name.lower() in BUILT_IN else ""
        raise GuardError(f"guard {text!r}: {str(error).replace('keyword argument', 'option')}{fix}") from None
    return Spec(text, partial(kind, *args, **keywords), kind.shared, exempt, reset == "user", withholds=withholds)


def _withholds(text: str, kind: type[Guard], options: dict[str, str]) -> bool:
    """Take `withhold` out of a loop guard's options. In a user's own guard, it is an option like any other."""
    if kind not in LOOP_GUARDS:
        if "withhold" in options and kind in BUILT_IN.values():
            raise GuardError(f"guard {text!r}: only spiral, no-retry and repeat can withhold a tool")
        return False
    value = _typed(options.pop("withhold", "false"))
    if not isinstance(value, bool):
        raise GuardError(f"guard {text!r}: withhold must be true or false")
    return value


def _typed(text: str) -> object:
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text)


def _find_class(name: str) -> type[Guard]:
    if name.lower() in BUILT_IN:
        return BUILT_IN[name.lower()]
    file, _, class_name = name.rpartition(":")
    if not file:
        raise GuardError(f"unknown guard {name!r}: choose from {', '.join(BUILT_IN)}, or give file.py:Name")
    if not Path(file).is_file():
        raise GuardError(f"guard {name!r}: there is no file {file}; check the path")
    names = _load(file, Path(file).resolve(), Path(file).stat().st_mtime_ns)
    guards = {key: each for key, each in names.items() if isinstance(each, type) and issubclass(each, Guard)}
    if class_name not in guards:
        found = ", ".join(key for key, each in guards.items() if each is not Guard) or "none"
        raise GuardError(f"{file} has no subclass of replay.Guard named {class_name!r} (it has: {found})")
    return guards[class_name]


@cache
def _load(file: str, path: Path, version: int) -> dict[str, object]:
    # The name is the same in every process, so that a guard's saved state finds its class.
    spec = importlib.util.spec_from_file_location(f"replay_guard_{zlib.crc32(bytes(path)):08x}", path)
    if spec is None or spec.loader is None:
        raise GuardError(f"{file} is no Python file; give file.py:Name")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise GuardError(f"{file} cannot be loaded: {crash_report(error)}") from error
    return vars(module)


def crash_report(error: Exception) -> str:
    """An exception from the user's code, with its place, on one line."""
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if isinstance(error, SyntaxError) else f" ({Path(frame.filename).name}, line {frame.lineno})"
    return f"{type(error).__name__}: {error}{place}"
