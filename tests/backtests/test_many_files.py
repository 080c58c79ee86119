"""A folder that is large enough to be read on every core."""

import json
from pathlib import Path

from replay.commands.corpus import WORTH_A_POOL_BYTES

from harness import message_list, replay

FILES, DAMAGED = 130, 57


def test_each_file_is_scored_once_and_in_order_and_a_damaged_one_costs_no_other():
    Path("runs").mkdir()
    names = [f"runs/{number:03}.json" for number in range(FILES)]
    page = "x" * (WORTH_A_POOL_BYTES // FILES)
    for number, name in enumerate(names):
        message_list([[("read", {"page": turn}, page)] for turn in range(2 + number % 3)], name)
    Path(names[DAMAGED]).write_text('[{"role": "user", "con')

    done = replay("backtest runs --guard max-turns=1 --json", status=2)

    found = [(row["source"], row["turns_after"]) for row in json.loads(done.stdout)["results"]]
    assert found == [(name, 1 + number % 3) for number, name in enumerate(names) if number != DAMAGED]
    assert f"{names[DAMAGED]}: it is cut short" in done.stderr
