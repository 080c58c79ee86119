"""What the tests of one pytest run share, in whichever of xdist's workers they run: the budget, and the cassettes.

Both are kept in a temporary folder, under locks that the system drops if a worker dies.
"""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from replay.engine.budget import Budget
from replay.errors import UsageError
from replay.files import is_locked, lock, unlock, written_whole
from replay.model.entries import Bound
from replay.model.prices import Price


class SuiteBudget(Budget):
    """One test's use of the run's dollars. A ledger has what each test has spent and set aside."""

    def __init__(self, folder: Path, dollars: float, own_dollars: float | None, price: Price | None) -> None:
        """`own_dollars` is a further limit for this test alone."""
        super().__init__(own_dollars or math.inf, price)
        self._of_suite, self._ledger = dollars, folder / "budget.json"
        self._spent_by_others = self._set_aside_by_others = 0.0
        self._sign_of_life = (folder / os.urandom(8).hex()).open("wb")
        lock(self._sign_of_life)
        with Path(self._sign_of_life.name).open("rb") as again:
            has_locks = is_locked(again)
        if not has_locks:
            self.close()
            raise UsageError(f"--replay-budget needs file locks, and {folder.parent} has none. Set TMPDIR elsewhere")

    def close(self) -> None:
        unlock(self._sign_of_life)
        self._sign_of_life.close()

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        with self._ledger.with_suffix(".lock").open("wb") as file:
            lock(file)
            try:
                others = self._read_others()
                yield
                own = {self._sign_of_life.name: (self.spent, self.set_aside)}
                with written_whole(self._ledger) as ledger:
                    ledger.write(json.dumps(others | own).encode())
            finally:
                unlock(file)

    def _read_others(self) -> dict[str, tuple[float, float]]:
        others = json.loads(self._ledger.read_bytes()) if self._ledger.exists() else {}
        others.pop(self._sign_of_life.name, None)
        for name, (spent, set_aside) in others.items():
            if set_aside and not _is_alive(name):  # its call may have been billed in full
                others[name] = (spent + set_aside, 0)
        self._spent_by_others = sum(spent for spent, _ in others.values())
        self._set_aside_by_others = sum(set_aside for _, set_aside in others.values())
        return dict(others)

    @property
    def overspent(self) -> bool:
        return super().overspent or self.spent + self._spent_by_others > self._of_suite

    def shortfall(self, bound: Bound, idle: bool) -> str | None:
        self.is_shared |= bool(self._set_aside_by_others)
        taken = self.spent + self._spent_by_others + (0 if idle else self.set_aside + self._set_aside_by_others)
        return super().shortfall(bound, idle) or self._lack(self._of_suite, taken, bound)


def _is_alive(sign_of_life: str) -> bool:
    with Path(sign_of_life).open("rb") as file:
        return is_locked(file)


class CassetteClaim:
    """A test's turn at a cassette. Tests that share one take turns, and the first that passes settles what it holds."""

    def __init__(self, folder: Path, cassette: Path) -> None:
        self._folder = folder
        self._file = self._place_for(cassette, ".claim").open("a+b")
        lock(self._file)
        self._file.seek(0)
        self.settled_by = self._file.read().decode()

    def settle(self, test: str) -> None:
        if not self.settled_by:
            self._file.write(test.encode())
            self._file.flush()

    def remember(self, files: Iterable[Path]) -> None:
        """Keep copies of files that are about to be replaced."""
        for path in filter(Path.exists, files):
            _copy(path, self._place_for(path, ".older"))

    def put_back(self, files: Iterable[Path]) -> bool:
        """Undo another test's replacement of these files. False if there was none."""
        copies = {path: copy for path in files if (copy := self._place_for(path, ".older")).exists()}
        for path, copy in copies.items():
            _copy(copy, path)
            copy.unlink()
        return bool(copies)

    def close(self) -> None:
        unlock(self._file)
        self._file.close()

    def _place_for(self, path: Path, suffix: str) -> Path:
        return self._folder / (hashlib.sha256(os.fsencode(path.resolve())).hexdigest() + suffix)


def _copy(source: Path, target: Path) -> None:
    with written_whole(target) as file:
        file.write(source.read_bytes())
