"""How quickly a guard is tried on the public runs."""

from collections.abc import Iterator

from measuring import DATA, REPLAY, Row, side_by_side

FOLDERS = {
    "**`backtest --guard spiral` on one core:** 580 customer-service runs": DATA / "runs",
    "785 coding runs": DATA / "coding",
}


def backtest() -> Iterator[Row]:
    for title, folder in FOLDERS.items():
        if not folder.is_dir():
            yield title, "not measured: ../shared/data is not here"
            continue
        command = f"{REPLAY} backtest {folder} --guard spiral --json"
        [taken] = side_by_side(command, one_core=True)
        yield title, str(taken)
