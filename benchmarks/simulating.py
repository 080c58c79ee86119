"""The command line and the tables of the simulations that have several parts."""

import argparse
from collections.abc import Collection, Iterable, Sequence


def parsed_options(description: str | None, parts: Collection[str], trials: int) -> argparse.Namespace:
    """Has `trials`, `seed` and `parts`, which are all of them unless some were named."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument("--trials", type=int, default=trials)
    parser.add_argument("--seed", default="docs")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part called {min(unknown)}")
    return options


def print_tables(rows: Iterable[Sequence[str]]) -> None:
    """As Markdown. An empty row parts two tables."""
    print()
    for row in rows:
        print(f"| {' | '.join(row)} |" if row else "", flush=True)
