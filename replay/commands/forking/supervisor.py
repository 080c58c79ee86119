"""Watches over one fork, alone or among many: it must not change the user's files, or go on once it has spiralled."""

from collections.abc import Sequence

from replay.commands.agents import Caller, run_agent
from replay.commands.forking.judging import Grade, Judge, spiral_in
from replay.commands.forking.real_files import RealFiles
from replay.commands.options import Options
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.model.entries import Snapshot
from replay.model.run import Entry, Run
from replay.runner.child import Interruption
from replay.runner.proxied_run import ProxiedRun, Setting
from replay.runner.user_files import some_of
from replay.secrets.redaction import known_secrets


class Supervisor:
    """Stays with one fork from its start to its grade, and ends it early if it must."""

    def __init__(self, judge: Judge, real_files: RealFiles) -> None:
        self._judge, self._real_files = judge, real_files
        self._run: ProxiedRun | None = None

    def run(self, plan: Plan, setting: Setting, options: Options, caller: Caller) -> Outcome:
        """Make the fork. If it changes one of the user's guarded files, that is the outcome's problem."""

        def watch(run: ProxiedRun) -> None:
            self._follow(run)
            setting.watch(run)

        self._judge = self._judge._replace(guarded_run=plan.tape if options.guards else None)
        outcome = run_agent(plan, setting._replace(watch=watch), options, caller)
        return outcome._replace(problem=self._real_files.breach() or outcome.problem)

    def grade(self, outcome: Outcome, interruption: Interruption | None = None) -> Grade:
        scrub = self._run.recording.scrub if self._run else known_secrets().scrub
        return self._judge.grade(outcome, scrub, interruption)

    def remove_copy(self) -> None:
        if self._run:
            self._run.remove_copy()

    def _follow(self, run: ProxiedRun) -> None:
        def look_at_files(entry: Entry) -> None:
            if run.engine.error is None and (breach := self._real_files.breach()):
                run.engine.fail(breach)
                run.interrupt()
                run.end_agent()

        def reason_to_cut() -> str | None:
            spiral = spiral_in(run.recording.run())
            return spiral and f"The fork is bad whatever follows, because {spiral}."

        self._run = run
        run.recording.follow(look_at_files)
        if self._judge.ends_spirals:
            run.engine.reason_to_cut = reason_to_cut


def real_files_for(tape: Run, options: Options, in_copies: bool = False) -> RealFiles:
    """The user's files that forks must leave alone, which is none unless they work in copies, as of a workspace."""
    assert options.output is not None
    if options.command and (in_copies or tape.first(Snapshot)) and not options.shared_folder:
        return RealFiles.around(tape, options.command, options.output)
    return RealFiles()


def changes_line(changed_files: Sequence[str]) -> str:
    return f"Your own files changed meanwhile, although a fork works in a copy: {some_of(changed_files)}."
