"""Runs the user's command behind the proxy."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from replay.apis.providers import BASE_URLS
from replay.engine.hooks import holds_frameworks, hook_names
from replay.engine.offline import rerun
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.engine.tool_choice import NoSandbox, with_tools_settled
from replay.errors import ReplayError
from replay.model.entries import Hook, ToolRun
from replay.runner.agent_kinds import STARTED_BY_THE_USER, may_be_python
from replay.runner.child import Child, check_command, from_here, signals_handled
from replay.runner.hosts import origins_of
from replay.runner.own_proxy import Origin
from replay.runner.proxied_run import ProxiedRun, Setting, check_playable
from replay.runner.task import task_of, task_variables, with_task
from replay.runner.upstream import recorded_servers
from replay.tools.inject.replay_hook import link, programs

if TYPE_CHECKING:
    from replay.runner.sandbox import Sandbox

LAST_WORDS_SECONDS = 1


def run_command(
    plan: Plan,
    command: Sequence[str],
    setting: Setting,
    quiet: bool = False,
    meanwhile: Callable[[], object] = lambda: None,
) -> Outcome:
    """Run an agent behind the proxy. `meanwhile` is work to do while it starts."""
    plan = settled_for(command, plan)
    with_task(command, plan.tape)  # so that a task which cannot be passed is refused before anything is made
    if plan.tape:
        plan = plan._replace(masks=plan.masks.with_task(task_of(plan.tape) or ""))
    run = ProxiedRun(plan, setting)
    with ExitStack() as until_finished:
        try:
            words = with_task(from_here(command) if run.copy else command, plan.tape)
            sandbox = until_finished.enter_context(_sandbox_for(run, words)) if plan.sandboxed else None
            words, inherited = (sandbox.launcher, sandbox.descriptors) if sandbox else (words, ())
            child = Child(words, _variables(run), run.copy, quiet, setting.log, setting.errors, inherited)
        except ReplayError:
            run.finish()
            raise
        status = _serve(run, child, sandbox, setting, meanwhile)
        outcome = run.finish(status, interrupted=child.signalled is not None)
        return outcome._replace(stopped=sandbox.contained()) if sandbox else outcome


def settled_for(command: Sequence[str], plan: Plan) -> Plan:
    """The plan, which now says whether the command runs in the sandbox. Raises if it cannot be run."""
    check_command(command)
    check_playable(plan)
    return plan if plan.sandboxed else with_tools_settled(plan, _why_no_sandbox, may_be_python(command))


def _serve(
    run: ProxiedRun, child: Child, sandbox: "Sandbox | None", setting: Setting, meanwhile: Callable[[], object]
) -> int:
    """Serve the run until its agent ends, and give the agent's exit status."""

    def end_pauses(number: int) -> None:
        run.interrupt()  # or an agent that finishes its request before it ends would wait for ever
        child.end()

    with child.passing_signals_on(setting.interruption, end_pauses if setting.pause else None):
        try:
            is_inside = sandbox is not None and sandbox.connect()
        except ReplayError:
            child.wait()
            run.finish()
            raise
        run.start(child.end, child.pid, sandbox if is_inside else None)
        run.wait_until_serving()
        meanwhile()
        run.wait_for_last_programs(child.pid)
        return child.wait()


def _why_no_sandbox() -> NoSandbox | None:
    from replay.runner.sandbox import obstacle

    return obstacle()


def _sandbox_for(run: ProxiedRun, command: Sequence[str]) -> "Sandbox":
    from replay.runner.sandbox import Sandbox

    assert run.plan.tape is not None
    servers = origins_of(server.base for server in recorded_servers(run.plan.tape))
    return Sandbox(command, run.copy or Path.cwd(), Origin.of(run.url).port, servers, run.starting_state)


def serve_until_interrupted(plan: Plan, setting: Setting) -> Outcome:
    """Serve an agent that the user starts. Ctrl-C is how such a run ends, so it is no interruption."""
    check_playable(plan)
    plan = with_tools_settled(plan, lambda: STARTED_BY_THE_USER, can_hook=False)
    ended = threading.Event()
    with signals_handled(lambda number: ended.set()):
        run = ProxiedRun(plan, setting)
        run.start()
        while not ended.wait(LAST_WORDS_SECONDS) and not run.is_over:
            continue
        ended.wait(LAST_WORDS_SECONDS)
        return run.finish()


def _variables(run: ProxiedRun) -> dict[str, str]:
    """The environment variables that bring the agent to the proxy, and the hook into the agent."""
    python_path = programs.hook_loader(os.environ)["PYTHONPATH"]
    variables = {link.NAMES_VARIABLE: " ".join(hook_names(run.plan))}
    variables[link.FRAMEWORKS_VARIABLE] = "1" if holds_frameworks(run.plan) else ""
    if run.copy:
        python_path = os.pathsep.join(str(Path(entry).absolute()) for entry in python_path.split(os.pathsep))
        variables |= {link.HOME_VARIABLE: str(Path.cwd()), "PWD": str(run.copy)}
    if run.starting:
        variables[link.STARTING_VARIABLE] = str(run.starting.notice)
    variables |= run.proxy_variables()
    return run.stand_in_variables() | task_variables(run.plan.tape) | variables | {"PYTHONPATH": python_path}


def play_unattended(plan: Plan, output: Path, force: bool) -> Outcome:
    """Record a play in which the recorded requests take the agent's place."""
    run = ProxiedRun(plan, Setting(BASE_URLS, output, force))
    for _ in rerun(run.engine):
        continue
    run.carry_over(Hook, ToolRun)
    return run.finish()
