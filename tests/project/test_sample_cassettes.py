"""The cassettes that come with the project."""

import replay

from harness import ROOT


def test_every_sample_cassette_opens():
    turns = {path.stem: len(replay.load(path).turns) for path in (ROOT / "cassettes").glob("*.jsonl")}
    assert turns == {
        "invoices-healthy": 3,
        "invoices-spiral": 6,
        "invoices-rule-in-prompt": 6,
        "invoices-rule-in-loop": 5,
        "perfectionist": 40,
        "smollm2-spiral": 5,
        "smollm2-rescue": 5,
    }
