"""The folder of a bisection: its forks and their grades, so that it can be carried on."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from replay.cassette.paths import cannot_write
from replay.cassette.secrets.known import known_secrets
from replay.errors import InputError, UsageError
from replay.files import written_whole
from replay.guards.comparison import FORK_TURNS, SPIRALLED
from replay.launch.run_options import RunOptions
from replay.run import Run
from replay.values import SHAPE_ERRORS, Json, canonical, loads, shape_problem, utf8

INDEX = "bisect.json"
FORK_NAME = re.compile(r"fork-([0-9]{1,9})-at-")

Cut = Literal["turns", "spiral"]
CUTS: Mapping[str | None, Cut] = {FORK_TURNS: "turns", SPIRALLED: "spiral"}  # by the name in the stop


class Probe(NamedTuple):
    """A fork that made `turn` live, and how it was judged."""

    number: int
    turn: int
    good: bool | None
    why: str
    cut: Cut | None = None  # why it was ended early


def question_of(tape: Run, options: RunOptions) -> dict[str, str]:
    """What forks must share to be evidence on one question. Secrets go first, since a digest lets a guess be tested."""
    scrub = known_secrets().scrub
    turns = [[turn.text, [[call.signature, call.result] for call in turn.calls]] for turn in tape.turns]
    parts: dict[str, Json] = {
        "cassette": turns,
        "check": options.check and scrub(options.check),
        "command": [scrub(word) for word in options.agent],
        "set of guards": list(options.guards),
        **({"--fork-turns": options.fork_turns} if options.fork_turns else {}),
    }
    return {name: hashlib.sha256(utf8(canonical(part))).hexdigest()[:16] for name, part in parts.items()}


class ProbeFolder:
    """Whoever adds to it must have it as a `held_folder`. The texts that it is given must have been scrubbed."""

    def __init__(self, path: Path, question: Mapping[str, str]) -> None:
        self.path, self._question, self._index = path, question, path / INDEX
        self.probes = self._read() if self._index.exists() else []
        # A fork that was broken off has a cassette and no grade.
        taken = [int(found[1]) for each in path.glob("fork-*") if (found := FORK_NAME.match(each.name))]
        self._last_number = max((*taken, *(probe.number for probe in self.probes)), default=0)

    def next_number(self) -> int:
        self._last_number += 1
        return self._last_number

    def cassette(self, number: int, turn: int) -> Path:
        return self.path / f"fork-{number:03}-at-{turn}.jsonl"

    def add(self, probe: Probe) -> None:
        self.probes.append(probe)
        document = {"question": self._question, "forks": [each._asdict() for each in self.probes]}
        self.write(INDEX, json.dumps(document, indent=1) + "\n")

    def write(self, name: str, text: str) -> Path:
        target = self.path / name
        try:
            with written_whole(target) as file:
                file.write(utf8(text))
            return target
        except OSError as error:
            raise cannot_write(target, error) from None

    def _read(self) -> list[Probe]:
        try:
            document = loads(self._index.read_text("utf-8-sig"))
            asked = {**document["question"]}
            other = [name for name in {**self._question, **asked} if asked.get(name) != self._question.get(name)]
            probes = [_probe(fields) for fields in document["forks"]]
        except (OSError, *SHAPE_ERRORS) as error:
            cause = error.strerror if isinstance(error, OSError) else shape_problem(error)
            raise InputError(f"{self._index} cannot be read: {cause}. Name another folder with -o") from None
        if other:
            raise UsageError(f"the forks in {self.path} were made for another {other[0]}. Name another folder with -o")
        return probes


def _probe(fields: Json) -> Probe:
    match fields:
        case {"number": int(number), "turn": int(turn), "good": bool() | None as good, "why": str(why)}:
            cut = fields.get("cut")
            return Probe(number, turn, good, why, cut if cut in CUTS.values() else None)
    raise ValueError('each fork needs a "number", a "turn", a "good" of true, false or null, and a "why"')
