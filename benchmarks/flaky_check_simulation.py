"""How often `bisect --files` names a wrong turn when its check is flaky. It is seeded, and runs no real check."""

import random
from collections import Counter

from replay.commands.bisect.by_files import search
from replay.commands.forking.judging import Grade

TRIES = 10_000
TURNS = 16
# The chances that the check fails on good files, and that it passes on broken ones.
CHECKS = [(0, 0), (0.05, 0), (0.2, 0), (0.5, 0), (0, 0.2), (0.2, 0.2)]


def one_try(false_failures: float, false_passes: float, luck: random.Random) -> Counter[str]:
    broken = luck.randint(1, TURNS)

    def grade_after(turn: int) -> Grade:
        return Grade(luck.random() >= false_failures if turn < broken else luck.random() < false_passes, "")

    found = search(list(range(TURNS + 1)), grade_after)
    outcome = "right" if found.turn == broken else "none" if not found.suspects or broken in found.suspects else "wrong"
    return Counter({outcome: 1, "flaky": bool(found.flaky), "runs": sum(map(len, found.runs.values()))})


def main() -> None:
    print("| False failures | False passes | Right turn | Wrong turn | No one turn | Called flaky | Runs |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for chances in CHECKS:
        luck = random.Random(1)
        total = sum((one_try(*chances, luck) for _ in range(TRIES)), Counter[str]())
        shares = [f"{total[name] / TRIES:.2%}" for name in ("right", "wrong", "none", "flaky")]
        print(f"| {chances[0]:.0%} | {chances[1]:.0%} | {' | '.join(shares)} | {total['runs'] / TRIES:.0f} |")


if __name__ == "__main__":
    main()
