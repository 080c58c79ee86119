"""One test under pytest: which cassette is its own, which session it gets, and what becomes of its files."""

import inspect
import os
import re
import shutil
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from replay import api
from replay.cassette.paths import Replacement
from replay.commands.options import Options
from replay.commands.project_defaults import ProjectDefaults, project_defaults
from replay.commands.python_messages import python_messages
from replay.engine.result_reuse import Reuse
from replay.errors import BudgetSpent, Diverged, InputError, NotAllowed, ReplayError, ToolChanged, UsageError
from replay.files import shown_path
from replay.integrations.pytest_sessions import MarkedSession, UpdatingSession
from replay.integrations.pytest_workers import CassetteClaim, SuiteBudget
from replay.model.entries import Snapshot
from replay.model.prices import totals
from replay.model.run import Run
from replay.render import words
from replay.values import clip, plural

OF_RECORD, OF_PLAY = (inspect.signature(opener).parameters.keys() - {"path"} for opener in (api.record, api.play))
LISTING_FLAGS = {
    "allow": "--replay-allow",
    "ignore": "--replay-ignore",
    "ignore_fields": "--replay-ignore-field",
    "model_hosts": "--replay-model-host",
}
HOW_TO_RECORD = "Record it with: pytest --replay-mode=missing"
DEFAULTS = pytest.StashKey[ProjectDefaults]()


class SummaryRow(NamedTuple):
    """What pytest's summary says of a test."""

    fate: str  # a word that the last line counts
    note: str = ""
    live_turns: int = 0
    dollars: float | None = 0  # None if the model has no price


class MarkedTest:
    """A test that has the marker or the fixture. Its older files are replaced only if every phase of it passes."""

    def __init__(self, request: pytest.FixtureRequest, shared_folder: Path | None) -> None:
        self.passed = True
        self._request, self._shared_folder = request, shared_folder
        self._mode: str = request.config.getoption("--replay-mode")
        marker = request.node.get_closest_marker("replay")
        self._marked: dict[str, Any] = dict(marker.kwargs) if marker else {}
        self._named = self._marked.pop("cassette", marker.args[0] if marker and marker.args else None)
        self._with_vcr = self._marked.pop("vcr", False)
        self._session: MarkedSession | None = None
        self._claim: CassetteClaim | None = None
        self._http: Replacement | None = None  # for the tools' HTTP
        self._is_missing = False
        self._obstacle = ""  # why this test of an update can only be played
        self._problem = ""  # the first line of our own error
        self._held = ExitStack()  # until the test's last report

    # The start

    def open(self, stack: ExitStack) -> MarkedSession:
        """Start the test's session, which lasts until `stack` is closed."""
        self._path = _cassette(self._request, self._named)
        self._http_path = self._path.with_suffix(".http.yaml")
        options = self._options()
        if self._shared_folder:
            self._take_claim(self._shared_folder)
        self._is_missing = not self._path.exists()
        records = self._mode == "missing" and self._is_missing
        if self._mode == "record":
            records = self._is_missing or not _is_a_log(self._path)
        if self._is_missing and not records:
            raise InputError(
                f"there is no cassette {self._path}. {HOW_TO_RECORD}, or all tests anew with --replay-mode=record"
            )
        module = self._request.module
        if records:
            session = MarkedSession("record", self._path, module, **_only(OF_RECORD, options | {"force": True}))
            self._enter(session, options, stack)
        elif not (self._mode == "update" and self._enter_update(options, stack)):
            self._enter(MarkedSession("play", self._path, module, **_only(OF_PLAY, options)), options, stack)
        assert self._session is not None
        return self._session

    def _options(self) -> dict[str, Any]:
        """The marker's options, over pytest's flags, over the project's defaults. Lists add up."""
        config, options = self._request.config, dict(self._marked)
        if unknown := sorted(options.keys() - OF_RECORD - OF_PLAY):
            raise UsageError(
                f"the marker has no option {unknown[0]!r}. It takes those of replay.play and replay.record"
            )
        for name, flag in LISTING_FLAGS.items():
            if given := config.getoption(flag):
                own = options.get(name) or ()
                options[name] = [*given, *([own] if isinstance(own, str) else own)]
        options["tools"] = options.get("tools") or config.getoption("--replay-tools")
        if DEFAULTS not in config.stash:
            config.stash[DEFAULTS] = project_defaults(config.rootpath)
        return config.stash[DEFAULTS].under(options, (OF_RECORD | OF_PLAY) - {"budget"})  # that one is for all tests

    def _take_claim(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UsageError(f"--replay-mode={self._mode} needs all of xdist's workers on one machine")
        self._request.config.add_cleanup(self._abandon)  # Ctrl-C leaves a test no report
        self._claim = CassetteClaim(folder, self._path)
        self._held.callback(self._claim.close)

    def _enter_update(self, options: dict[str, Any], stack: ExitStack) -> bool:
        """False if the cassette cannot be updated. The test is then played, since it may need no update."""
        assert self._claim is not None
        if self._claim.settled_by not in ("", self._request.node.nodeid):
            self._obstacle = f"{self._claim.settled_by} has passed with it as it is. Give each test its own cassette"
            return False
        try:
            self._enter(UpdatingSession(self._path, self._request.module, **options), options, stack)
        except ReplayError as error:
            self._obstacle = str(error)
        return self._session is not None

    def _enter(self, session: MarkedSession, options: dict[str, Any], stack: ExitStack) -> None:
        config = self._request.config
        dollars = config.getoption("--replay-budget") or config.stash[DEFAULTS].values.get("budget")
        if dollars and self._shared_folder and session.plan.calls_model:
            budget = SuiteBudget(self._shared_folder, dollars, session.options.budget, session.options.price)
            self._held.callback(budget.close)
            session.spend_from(budget)
        self._session = stack.enter_context(session)
        if self._with_vcr:
            self._enter_vcr(session, options, stack)

    def _enter_vcr(self, session: MarkedSession, options: dict[str, Any], stack: ExitStack) -> None:
        from replay.tools.tool_http import recorded_http

        path, may_send = self._http_path, None
        if session.plan.calls_model and not self._is_missing:
            self._http = Replacement(path)
            path = self._http.draft
        if isinstance(session, UpdatingSession):
            may_send = session.runs_only_allowed_tools
            path.unlink()
            with suppress(FileNotFoundError):
                shutil.copy(self._http_path, path)
        with python_messages(path, options) as warn:
            recording = session.plan.tape is None
            stack.enter_context(recorded_http(path, recording, options.get("restore", ()), warn, may_send))

    def explain(self, error: ReplayError) -> str:
        """An error of the test's session, with the flag of pytest's that answers it."""
        if isinstance(error, BudgetSpent) and "budget" not in self._marked:
            error = BudgetSpent(error.turn, "--replay-budget", error.reason)
        self._problem = clip(str(error).partition("\n")[0].replace(f"{Path.cwd()}{os.sep}", ""), 300)
        advice = ""
        if self._obstacle and isinstance(error, Diverged):
            advice, self._problem = f"Its cassette cannot be updated: {self._obstacle}", self._obstacle
        elif isinstance(error, NotAllowed):
            advice = "For all tests, the flag is --replay-allow TOOL."
        elif isinstance(error, ToolChanged):
            advice = (
                "For all tests, the flag is --replay-tools MODE. To mend the cassettes, run "
                "pytest --replay-mode=update, with --replay-allow TOOL to run a tool for its new output, or with "
                "--replay-tools recorded to keep its recorded results."
            )
        elif isinstance(error, Diverged) and self._mode != "update":
            advice = "If the change is meant, mend the cassette with: pytest --replay-mode=update"
        return f"{error}\n{advice}".rstrip()

    # The end

    def close(self) -> SummaryRow:
        """Settle the test's files, once it is known whether it passed."""
        session, claim = self._session, self._claim
        with self._held:
            if session is None or not session.plan.calls_model:
                fate, note = self._without_new_cassette()
            elif isinstance(session, UpdatingSession):
                fate, note = self._after_update(session)
            else:
                fate, note = self._after_recording(session)
            if claim and self.passed:
                claim.settle(self._request.node.nodeid)
        self._session = self._claim = None
        note = "\n    ".join(map(words.visible, note.split("\n")))
        if session is None or session.outcome is None or not session.outcome.live:
            return SummaryRow(fate, note)
        paid = totals(session.outcome.live, session.options.price)
        dollars = None if paid.cost.whole is None else float(paid.cost.whole)
        return SummaryRow(fate, note, paid.turns, dollars)

    def _abandon(self) -> None:
        if self._claim:
            self.passed = False
            self.close()

    def _without_new_cassette(self) -> tuple[str, str]:
        if self._is_missing and self._mode in ("play", "update"):
            return "with no cassette", f"has no cassette. {HOW_TO_RECORD}"
        if self.passed:
            return "unchanged", ""
        if self._mode != "update":
            return "failed", ""
        if self._claim and self._claim.put_back([self._path, self._http_path]):
            return "not updated", (
                f"not updated: it did not pass with the cassette that {self._claim.settled_by} made for both, "
                f"so {shown_path(self._path)} is back as it was. Give each test its own cassette"
            )
        return "not updated", f"not updated: {self._problem or 'the test did not pass'}"

    def _after_recording(self, session: MarkedSession) -> tuple[str, str]:
        live, outcome, objection = session.live, session.outcome, None if self.passed else "the test did not pass"
        if live.replacement:
            _, note = live.replace_older(objection)
            self._settle_http(replaces=not note)
            return ("not recorded", note) if note else ("recorded", "")
        self._settle_http(replaces=self.passed)
        if outcome is None or outcome.output is None:
            return "not recorded", ""
        # Left in place, a cassette that is not whole would no longer count as missing.
        must_be_whole = self._mode == "missing" or isinstance(outcome.problem, BudgetSpent)
        if must_be_whole and (reason := objection or live.flaw):
            if self._with_vcr:
                self._http_path.unlink(missing_ok=True)
            return "not recorded", f"not recorded: {self._problem or reason}{self._set_aside(self._path)}"
        paid = totals(outcome.run.turns, session.options.price)
        note = f"recorded ({plural(paid.turns, 'turn')}, {words.cost(paid.cost)})"
        return "recorded", note if self._mode == "missing" else ""

    def _after_update(self, session: UpdatingSession) -> tuple[str, str]:
        assert self._claim is not None
        live, outcome = session.live, session.outcome
        live.remove_copy()
        draft = live.replacement.draft if live.replacement else None
        # With tools= in its marker, a test plays whatever has become of its tools' code.
        reuse = outcome.reuse if outcome else None
        has_new_code = bool(reuse and reuse.changed and not self._marked.get("tools"))
        is_outdated = bool(reuse and reuse.left_the_tape) or has_new_code or self._sent_new_http()
        if not (draft and reuse and is_outdated and self.passed and not live.flaw):
            self._settle_http(replaces=False, keeps=False)
            where = self._set_aside(draft) if draft and outcome and outcome.live else ""
            if draft:
                draft.unlink(missing_ok=True)
            if self.passed and is_outdated:
                return "not updated", f"not updated: {live.flaw or 'this run could not be kept'}{where}"
            fate, note = self._without_new_cassette()
            return fate, note and note + where
        if not reuse.left_the_tape and not live.engine.playback.is_following:
            session.write_tape_with_new_code(draft)
        self._claim.remember([self._path, self._http_path])
        older = session.options.load(self._path)
        _, kept = live.replace_older()
        self._settle_http(replaces=not kept)
        return ("not updated", kept) if kept else ("updated", self._what_changed(session, older, reuse))

    def _what_changed(self, session: UpdatingSession, older: Run, reuse: Reuse) -> str:
        from replay.commands.diff.behaviour import compare_behaviour
        from replay.engine.setups import setup_changes_between

        options = session.options
        newer = options.load(self._path)
        masks = options.masks(older, newer)
        causes = [change.summary for change in setup_changes_between(older, newer, masks)]
        if reuse.changed:
            causes.append("a tool's code changed")
        lines = [f"updated, because {' and '.join(causes)}" if causes else "updated"]
        lines.append(f"The agent {compare_behaviour(older, newer, masks, options.price)}")
        if reuse.ran:
            lines.append(f"Ran for real: {', '.join(sorted({clip(call.name) for call in reuse.ran}))}")
        if older.first(Snapshot) and not newer.first(Snapshot):
            lines.append("It no longer has the workspace's files. To get them back, record it anew")
        if reuse.kept:
            lines.append(
                f"Kept the recorded results of {', '.join(map(clip, reuse.kept))}, whose code changed. If the output "
                "changed too, restore the cassette, and update it with --replay-allow TOOL"
            )
        return "\n".join(lines)

    def _sent_new_http(self) -> bool:
        if self._http is None or not self._http.draft.exists():
            return False
        return not self._http_path.exists() or self._http.draft.read_bytes() != self._http_path.read_bytes()

    def _settle_http(self, replaces: bool, keeps: bool = True) -> None:
        """With `keeps`, a new file that replaces nothing stays beside the older one."""
        http, self._http = self._http, None
        if http is None:
            return
        if not http.draft.exists():
            if replaces:  # the tools made no request this time
                http.path.unlink(missing_ok=True)
        elif replaces:
            http.commit()
        elif keeps:
            http.set_aside()
        else:
            http.draft.unlink()

    def _set_aside(self, run: Path) -> str:
        """Move a run that was paid for to pytest's cache, which git does not see. Gives a line on where it is."""
        cache = getattr(self._request.config, "cache", None)
        try:
            folder = cache.mkdir("replay") if cache else self._path.parent
            kept = folder / f"{self._path.stem}-{zlib.crc32(self._request.node.nodeid.encode()):08x}.failed.jsonl"
            shutil.move(run, kept)
        except OSError:
            run.unlink(missing_ok=True)
            return ""
        return f"\nThis run is in {shown_path(kept)}"


def _only(names: set[str], options: dict[str, Any]) -> dict[str, Any]:
    """One marker serves every mode, so each takes the options that it knows."""
    return {name: value for name, value in options.items() if name in names}


def _is_a_log(path: Path) -> bool:
    """Such a file tells of a run that happened elsewhere, and could never be made again."""
    try:
        return Options().load(path).is_log
    except ReplayError:  # a damaged cassette is one to record again
        return False


def _cassette(request: pytest.FixtureRequest, name: str | Path | None) -> Path:
    folder = request.path.parent / "cassettes"
    if name is not None:
        here, root = request.path.parent, request.config.rootpath
        places = (folder / name, here / name, root / "cassettes" / name, root / name)
        new = here / name if Path(name).parts[:1] == ("cassettes",) else folder / name
        return next((path for path in places if path.exists()), new)
    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^\w.\[\]-]", "_", test)[:150]
    if safe != test:
        safe += f"-{zlib.crc32(test.encode()):08x}"  # two names must not become one
    return folder / request.path.stem / f"{safe}.jsonl"
