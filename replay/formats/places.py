"""Reads a file's items in turn, so that an error says in which one it is."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from replay.run import Run
from replay.values import SHAPE_ERRORS

T = TypeVar("T")


class DamagedRun(NamedTuple):
    """Stands in the place of one run of many, so that the later ones are still read and keep their numbers."""

    error: Exception


def read_each(what: str, numbered: Iterable[tuple[int, T]], read: Callable[[T], object]) -> None:
    """Read items in turn. An error in one is noted with its place, counted from 1."""
    for number, item in numbered:
        try:
            read(item)
        except SHAPE_ERRORS as error:
            error.add_note(f"{what} {number}")
            raise


def runs_of(what: str, placed: Iterable[tuple[object, T]], read: Callable[[T], Run]) -> Iterator[Run | DamagedRun]:
    """A run for each item, as it is asked for. An item that could not be parsed comes as its error."""
    for index, (place, item) in enumerate(placed):
        try:
            if isinstance(item, ValueError):
                raise item
            run = read(item)
        except SHAPE_ERRORS as error:
            error.add_note(f"{what} {place}".strip())
            yield DamagedRun(error)
        else:
            yield replace(run, index=index)
