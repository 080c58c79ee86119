"""`[tool.replay]` in pyproject.toml: a project's defaults, for the command line and for pytest.

A repository that was just cloned may have one. So no key names code to load, a command to run or an address.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from replay.commands.options import Options, flag_for
from replay.errors import InputError, ReplayError, UsageError
from replay.values import Json, Object, ProjectDefault, clip

FILE_NAME = "pyproject.toml"
TABLE_NAMES = ("replay", "spiral-replay", "spiral_replay")  # in any letter case, what a user may mean for our table
# The field of `Options` for each key. A key is its flag without the dashes in front.
KEYS = {
    flag_for(name)[2:]: name
    for name in ("hooks", "allow", "ignore", "ignore_fields", "error_pattern", "price", "budget")
}
LISTS = ("hooks", "allow", "ignore", "ignore_fields")


class ProjectDefaults(NamedTuple):
    """The checked values of `[tool.replay]`, by their names in `Options`."""

    values: Mapping[str, Any] = {}
    path: Path | None = None

    def under(self, given: Mapping[str, Any], takes: Collection[str]) -> dict[str, Any]:
        """The given options, and the defaults for those that a command `takes`. Given values win, and lists add up."""
        merged = dict(given)
        for name, default in self.values.items():
            own = given.get(name)
            if name not in takes:
                continue
            if name not in LISTS:
                merged[name] = default if own is None else own
                continue
            listed = [own] if isinstance(own, str) or callable(own) else list(own or ())
            if name != "hooks" or "none" not in listed:
                merged[name] = [*listed, *(ProjectDefault(each) for each in default if each not in listed)]
        return merged


def project_defaults(folder: Path | None = None) -> ProjectDefaults:
    """The defaults of the nearest pyproject.toml that has any, from the working folder up to the repository's top."""
    try:
        start = (folder or Path()).resolve()
    except OSError:  # the working folder is gone
        return ProjectDefaults()
    for place in (start, *start.parents):
        path = place / FILE_NAME
        if os.path.isfile(path) and (table := _table_in(path)) is not None:  # noqa: PTH113  # Path may raise
            return ProjectDefaults(dict(_checked(path, key, value) for key, value in table.items()), path)
        if os.path.lexists(place / ".git"):
            break
    return ProjectDefaults()


def _table_in(path: Path) -> Object | None:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if b"replay" not in data.replace(b"\0", b"").lower():  # another tool's mistake in it is none of our business
        return None
    import tomllib

    try:
        tools = tomllib.loads(data.decode("utf-8-sig")).get("tool")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, as TOML must be. Save it so") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    tools = tools if isinstance(tools, dict) else {}
    if misspelt := next((name for name in tools if name != "replay" and name.lower() in TABLE_NAMES), None):
        raise InputError(f"{path} has [tool.{misspelt}]. Call it [tool.replay]")
    table = tools.get("replay")
    if not isinstance(table, dict | None):
        raise InputError(f"{path}: tool.replay must be a table. Begin it with the line [tool.replay]")
    return table


def _checked(path: Path, key: str, value: Json) -> tuple[str, Any]:
    """A key's name in `Options`, and its value, which `Options` takes."""
    if key not in KEYS:
        from difflib import get_close_matches

        near = get_close_matches(key.lower(), KEYS, n=1)
        guess = f"Did you mean {near[0]!r}? " if near else ""
        raise InputError(f"{path}: [tool.replay] has no key {clip(key)!r}. {guess}Its keys are {', '.join(KEYS)}")
    name = KEYS[key]
    try:
        if isinstance(value, dict):
            raise UsageError(f"--{key} takes no table")
        options = Options.of(**{name: value})
        if name in ("ignore", "ignore_fields"):
            options.masks()
    except ReplayError as error:
        raise InputError(f"{path}: in [tool.replay], {str(error).removeprefix('--')}") from None
    return name, getattr(options, name) if name in LISTS else value
