"""The command line that does a thing, ready to paste."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from replay.commands.bisect.alternatives import Fix
from replay.commands.bisect.by_forks import ProbeFolder
from replay.commands.bisect.search import CONFIDENCE, MAX_FORKS
from replay.commands.options import Options, Variation
from replay.model.entries import EDIT_OPTIONS, Edit
from replay.model.failures import ERROR_TEXT
from replay.render.words import shell_word
from replay.runner.upstream import public
from replay.secrets.redaction import known_secrets
from replay.values import dumps

FIX_SAMPLES = 10
LONGEST_INLINE = 300
READING = ("--error-pattern", "--text-calls", "--price")
# The shared flags that each command takes. `fork` and `bisect` take them all.
TAKEN_BY = {
    "show": READING,
    "backtest": READING,
    "play": (*READING, "--guard"),
    "diff": (*READING, "--ignore"),
    "record": (*READING, "--guard", "--hook", "--upstream", "--budget"),
}
RUNS_AN_AGENT = ("record", "fork", "bisect")

Flags = Mapping[str, object]  # a list repeats its flag, True is a flag alone, and None or False is left out


def command_line(name: str, paths: Sequence[str], options: Options, own: Flags | None = None) -> str:
    """The command with its `own` flags, and those of `options` that it takes."""
    common = _flags_of(options)
    if name in TAKEN_BY:
        common = {flag: value for flag, value in common.items() if flag in TAKEN_BY[name]}
    words = ["replay", name, *(f"./{path}" if path.startswith("-") else path for path in paths)]
    words += _words({**(own or {}), **common})
    if options.command and name in RUNS_AN_AGENT:
        words += ["--", *options.command]
    if name in RUNS_AN_AGENT:
        words = list(map(known_secrets().scrub, words))  # before quoting, which may spell a secret in another way
    return " ".join(map(shell_word, words))


def fork_command(path: str, options: Options, variation: Variation) -> str:
    edits = {
        flag: [_edit_value(edit) for edit in variation.edits if edit.change == change]
        for change, flag in EDIT_OPTIONS.items()
    }
    own = {"--at": variation.at, **edits, "--append-system": variation.append_system, "--model": variation.model}
    return command_line("fork", [path], options, own | {"--samples": variation.samples, "--control": variation.control})


def bisect_command(path: str, options: Options, max_forks: int, confidence: float, folder: Path | None = None) -> str:
    own = {
        "--max-forks": None if max_forks == MAX_FORKS else max_forks,
        "--confidence": None if confidence == CONFIDENCE else confidence,
        "-o": folder,
    }
    return command_line("bisect", [path], options, own)


def fix_command(path: str, options: Options, fixes: Iterable[Fix], folder: ProbeFolder) -> str:
    """The experiment that tries a bisection's fix. A text that is unfit for a command line goes into the folder."""
    edits: dict[str, list[str]] = {}
    scrub = known_secrets().scrub
    for flag, place, recorded in fixes:
        text = scrub(recorded)
        # Recorded text that starts with @ must not be taken for the name of a file.
        if len(text) > LONGEST_INLINE or text.startswith("@") or not text.isprintable():
            text = f"@{folder.write(f'fix-{place}.txt', text)}"
        edits.setdefault(flag, []).append(f"{place}={text}")
    return command_line("fork", [path], options, {**edits, "--samples": FIX_SAMPLES, "--control": True})


def _edit_value(edit: Edit) -> str:
    text = dumps(edit.args) if edit.change == "args" else edit.text
    return f"{edit.place}=@{text}" if text.startswith("@") else f"{edit.place}={text}"  # @@ stands for a plain @


def _flags_of(options: Options) -> Flags:
    return {
        "--check": options.check,
        "--guard": list(options.guards),
        "--hook": list(options.hooks),
        "--tools": options.tools,
        "--ignore": list(options.ignore),
        "--restore": list(options.restore),
        "--error-pattern": None if options.error_text is ERROR_TEXT else options.error_text.pattern,
        "--text-calls": options.text_calls,
        "--upstream": options.upstream and public(options.upstream),
        "--price": options.price and "/".join(f"{rate:g}" for rate in options.price),
        "--budget": options.budget and f"{options.budget:g}",
        "--jobs": options.jobs if options.jobs > 1 else None,
        "--shared-folder": options.shared_folder,
        "--keep-copies": options.keep_copies,
        "--fork-turns": options.fork_turns,
    }


def _words(flags: Flags) -> Iterable[str]:
    for flag, given in flags.items():
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                yield flag
            elif value is not None and value is not False:
                yield from (flag, str(value))
