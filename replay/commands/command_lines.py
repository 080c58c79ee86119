"""The command line that does what some options ask, ready to paste."""

from collections.abc import Iterable, Mapping, Sequence

from replay.commands.options import CONFIDENCE, MAX_FORKS, Options
from replay.model.entries import EDIT_OPTIONS, Edit
from replay.render.words import shell_word
from replay.runner.upstream import public
from replay.secrets.redaction import known_secrets
from replay.values import ProjectDefault, dumps

READING = ("--error-pattern", "--text-calls", "--price")
# The flags that each command takes. `fork` and `bisect` take them all.
TAKEN_BY = {
    "show": READING,
    "backtest": READING,
    "play": (*READING, "--guard"),
    "diff": (*READING, "--ignore", "--ignore-field"),
    "record": (*READING, "--guard", "--hook", "--upstream", "--model-host", "--budget"),
}
RUNS_AN_AGENT = ("record", "fork", "bisect")

Flags = Mapping[str, object]  # a list repeats its flag, True is a flag alone, and None or False is left out


def command_line(name: str, paths: Sequence[str], options: Options, own: Flags | None = None) -> str:
    """The command with its `own` flags, and those of `options` that it takes."""
    flags = dict(own or {})
    for flag, value in _flags_of(options).items():
        if name not in TAKEN_BY or flag in TAKEN_BY[name]:
            flags.setdefault(flag, value)
    words = ["replay", name, *(f"./{path}" if path.startswith("-") else path for path in paths)]
    words += _words(flags)
    if options.command and name in RUNS_AN_AGENT:
        words += ["--", *options.command]
    if name in RUNS_AN_AGENT:
        words = list(map(known_secrets().scrub, words))  # before quoting, which may spell a secret in another way
    return " ".join(map(shell_word, words))


def _edit_value(edit: Edit) -> str:
    text = dumps(edit.args) if edit.change == "args" else edit.text
    return f"{edit.place}=@{text}" if text.startswith("@") else f"{edit.place}={text}"  # @@ stands for a plain @


def _flags_of(options: Options) -> Flags:
    edits = options.edits
    return {
        "--also": list(options.also),
        "--at": options.at,
        **{flag: [_edit_value(edit) for edit in edits if edit.change == kind] for kind, flag in EDIT_OPTIONS.items()},
        "--append-system": options.append_system,
        "--model": options.model,
        "--samples": options.samples,
        "--control": options.control,
        "--max-forks": None if options.max_forks == MAX_FORKS else options.max_forks,
        "--confidence": None if options.confidence == CONFIDENCE else options.confidence,
        "--check": options.check,
        "--guard": options.guard_names,
        "--hook": [name for name in options.hooks if not isinstance(name, ProjectDefault)],
        "--tools": options.tools,
        "--allow": [name for name in options.allow if not isinstance(name, ProjectDefault)],
        "--ignore": list(options.ignore),
        "--ignore-field": list(options.ignore_fields),
        "--restore": list(options.restore),
        "--current": list(options.current),
        "--trust": options.trust,
        "--error-pattern": options.error_pattern,
        "--text-calls": options.text_calls,
        "--upstream": options.upstream and public(options.upstream),
        "--model-host": list(options.model_hosts),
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
