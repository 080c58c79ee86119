"""Whether a tool's code has changed since it was recorded, so that holding it would skip the change."""

from collections.abc import Sequence

from replay.engine.plan import Plan
from replay.errors import ToolChanged
from replay.model.entries import Code, Hook, ToolRun
from replay.values import clip

Rows = Sequence[Sequence[str]]
DRY_RUN_LIMIT = "dry-run cannot see a connection that is already open, nor what C code does"


class CodeCheck:
    """The code that each recorded run of a tool ran, beside the same code as the hook reads it now."""

    def __init__(self, plan: Plan) -> None:
        self._recorded: dict[str, dict[Code, None]] = {}
        for run in plan.tape.all(ToolRun) if plan.tape else ():
            self._recorded.setdefault(run.function, {})[run.code] = None
        self._hooks = plan.tape.all(Hook) if plan.tape else []
        self._now: dict[tuple[str, Code], Code] = {}
        self._renewed: dict[tuple[str, Code], Code] = {}
        self._changed_whole: dict[str, str] = {}  # for each function, a file that differs from its `Hook`
        self._own_files: dict[str, list[str]] = {}  # the names of each function's files, as they are now

    def recorded(self) -> dict[str, list[Code]]:
        """What the hook is to read for each function. One with no recorded run is read with no record of what ran."""
        return {function: list(codes) for function, codes in self._recorded.items()}

    def found(self, function: str, codes: Sequence[tuple[Rows, Rows]], files: Rows) -> None:
        """Take what the hook has read. `files` are the function's own, each with a digest of its text.

        For each recorded code, `codes` has how it reads now, and what to watch from now on.
        """
        for recorded, (now, renewed) in zip(self._recorded.get(function, [()]), codes, strict=True):
            self._now[function, recorded] = as_code(now)
            self._renewed[function, recorded] = as_code(renewed)
        self._own_files[function] = [file for file, _ in files]
        # Formats 1 and 2 have only a digest of each file's text.
        digests = {hook.digest for hook in self._hooks if hook.function == function and hook.digest}
        if digests and (changed := [file for file, digest in files if digest not in digests]):
            self._changed_whole[function] = changed[0]

    def kept(self, function: str, run: ToolRun) -> Code:
        """What a new cassette says of a run that was held, so that it notices the next change."""
        is_renamed = function != run.function
        return self._renewed.get((function, () if is_renamed else run.code), () if is_renamed else run.code)

    def changed_file(self, run: ToolRun) -> str | None:
        if not run.code:
            return self._changed_whole.get(run.function)
        now = self._now.get((run.function, run.code), run.code)
        if now[0][2] != run.code[0][2]:
            return now[0][0]
        was, current = ({file: digest for file, _, digest in code[1:]} for code in (run.code, now))
        # A file that has come or gone is most often the effect of a change in one that has stayed.
        changed = [file for file in was if file in current and was[file] != current[file]]
        return next(iter(changed or sorted(was.keys() ^ current.keys())), None)

    def error(self, run: ToolRun, file: str, function: str, tool: str | None) -> ToolChanged:
        """For a run whose `changed_file` is `file`. `tool` is the one that the model called."""
        what = f"{clip(tool)} (in {function})" if tool and not function.startswith(tool) else function
        was = next((hook.file for hook in self._hooks if hook.function == run.function), "")
        now = self._own_files.get(function)
        if was and now and was.rpartition("/")[2] not in now:
            cause = (
                f"this run may be another agent's: it was recorded with {what} in {clip(was, 200)}, and this agent "
                f"has other code for that in {clip(now[0], 200)}. Give the command of the agent that made the run"
            )
        else:
            cause = (
                f"{clip(file, 200)} has changed since it was recorded, in code that {what} runs, and the recorded "
                "result would hide that"
            )
        return ToolChanged(
            f"{cause}. Choose --tools recorded (keep the result), dry-run (run it up to its first side effect; "
            f"{DRY_RUN_LIMIT}) or live (run it)"
        )


def as_code(rows: Rows) -> Code:
    return tuple((file, ran, digest) for file, ran, digest in rows)
