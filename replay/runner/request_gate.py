"""A run as the proxy serves it: what stands between the agent and the engine, and the tool hook's questions."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from replay.engine.engine import Engine
from replay.engine.held_tools import Dispatch
from replay.engine.hooks import REMEDY, LoadedFramework
from replay.engine.offline import OfflineConnection, requests_in
from replay.engine.ports import AnswerHook, Connection, Incoming, Serve
from replay.errors import HookError, InputError, ReplayError
from replay.model.entries import Hook
from replay.runner.hosts import Hosts
from replay.values import SHAPE_ERRORS, Object, check_depth, clip, dumps, loads

if TYPE_CHECKING:
    import asyncio

    from replay.runner.program_watch import ProgramWatch
    from replay.runner.sandbox import Sandbox
    from replay.runner.starting_agent import StartingAgent

# How long an agent may go on asking after its run is over.
GRACE_SECONDS = 5
MOST_ATTEMPTS = 2  # at one request. Each thread of an agent may have to hear once that the run is over
MOST_REQUESTS = 50


class RequestGate:
    """Takes the proxy's requests to an engine, and notices an agent that goes on after a stop or an error."""

    def __init__(
        self,
        engine: Engine,
        upstreams: Mapping[str, str],
        hosts: Hosts,
        first_seen: int,
        copy: Path | None,
        may_pause: bool,
        starting: "StartingAgent | None" = None,
    ) -> None:
        """The agent joins the run at turn `first_seen`, and works in the folder `copy` if there is one."""
        self.engine = engine
        self.upstreams = upstreams  # by provider: where the calls go that are addressed to the proxy itself
        self.has_one_upstream = False  # with --upstream they all go there, wherever they are addressed
        self.hosts = hosts
        self.agent_process: int | None = None
        self.sandbox: Sandbox | None = None  # that the agent runs in
        self.programs: ProgramWatch | None = None  # in a run that is recorded, once its agent has our variables
        self.end_agent: Callable[[], None] = lambda: None
        self.unreachable: ReplayError | None = None  # set while the last live call found no server
        self.crash: Exception | None = None  # a fault of ours, which is raised when the run ends
        self.serving: set[asyncio.Task[object]] = set()
        self._late_requests: Counter[int] = Counter()  # those after the end, by the hash of their body
        self._over_since: float | None = None
        self._turns = 0

        # Each layer wraps those before it. Most runs need none, so they are imported late.
        self.answer_hook: AnswerHook = self._answer_hook
        serve: Serve = engine.serve
        if first_seen > 1:
            from replay.engine.skipping import Skipping

            serve = Skipping(engine, first_seen).serve
        if copy and engine.plan.tape:
            from replay.engine.relocation import Relocation

            relocation = Relocation(engine.plan.tape, str(Path.cwd()), str(copy))
            serve, self.answer_hook = relocation.before(serve), relocation.before_hook(self.answer_hook)
        if starting:
            serve = partial(_ending_the_start, starting, serve)
            self.answer_hook = partial(_answer_reads, starting, self.answer_hook)
        self.serve: Serve = partial(self._counting_late_requests, serve)
        if may_pause:
            from replay.runner.rejoining import Rejoining

            self.serve = Rejoining(self.serve, self.serving, engine.tools.retried).serve

    @property
    def is_over(self) -> bool:
        """Whether a stop or an error has ended the run, whatever the agent goes on to ask."""
        return bool(self.engine.error or self.engine.journal.stop)

    def look_for_programs(self) -> None:
        if self.programs and self.agent_process:
            self.programs.look(self.agent_process)

    async def _answer_hook(self, question: str, content: bytes) -> Object:
        if self.programs and question in ("begin", "dispatch", "end"):
            self.programs.before_tool_news()
        return await _answer_hook(self.engine, question, content)

    async def _counting_late_requests(self, serve: Serve, incoming: Incoming, connection: Connection) -> None:
        self.look_for_programs()
        was_over = self.is_over
        await serve(incoming, connection)
        if was_over:
            self._late_requests[hash(dumps(incoming.body))] += 1

    def after_request(self) -> None:
        """End an agent that keeps asking although its run is over. The hook's questions count too."""
        if not self.is_over:
            return
        late = self._late_requests
        # A play goes on past a recorded stop, for as long as other threads did.
        if self._over_since is None or self.engine.conversations.turns != self._turns:
            self._over_since, self._turns = time.monotonic(), self.engine.conversations.turns
            late.clear()
        retrying = max(late.values(), default=0) >= MOST_ATTEMPTS or late.total() >= MOST_REQUESTS
        if retrying or time.monotonic() - self._over_since > GRACE_SECONDS:
            self.end_agent()


async def _ending_the_start(
    starting: "StartingAgent", serve: Serve, incoming: Incoming, connection: Connection
) -> None:
    starting.end()
    await serve(incoming, connection)


# What the tool hook asks, from inside the agent's process.


async def _answer_reads(starting: "StartingAgent", answer: AnswerHook, question: str, content: bytes) -> Object:
    if question != "reads":
        return await answer(question, content)
    try:
        return starting.reads(loads(content)["name"])
    except SHAPE_ERRORS as error:
        raise InputError(f"the hook named no file that the agent reads: {error}") from None


async def _answer_hook(engine: Engine, question: str, content: bytes) -> Object:
    """The hook may `begin` a run of a function or `dispatch` a framework's call, `end` either, or bring news.

    It may also ask what `code` the recording's tools ran.
    """
    if engine.error:
        raise engine.error
    try:
        fields = loads(content)
        check_depth(fields)
        if question == "code":
            return engine.tools.code.recorded()
        if question == "end":
            answer, ended = {}, fields
        elif question in ("begin", "dispatch"):
            if code := fields.pop("code", None):
                engine.tools.code.found(**code)
            answer = engine.tools.begin(**fields) if question == "begin" else _dispatch(engine, Dispatch(**fields))
            if answer["mode"] != "recorded":
                return answer
            ended = {"number": answer["number"], "outcome": None, "seconds": 0}  # nothing runs, so it has ended
        else:
            _take_news(engine, question, fields)
            return {}
        skipped = engine.tools.end(**ended)
    except SHAPE_ERRORS as error:
        raise InputError(f"a hooked tool cannot be recorded: {error}") from None
    # A tool that was held did not make its own model calls, yet they are turns of the run.
    for incoming in requests_in(engine, skipped):
        await engine.serve(incoming._replace(inside=ended["number"]), OfflineConnection())
    return answer


def _dispatch(engine: Engine, given: Dispatch) -> Object:
    order = engine.tools.dispatch(given) if engine.hooks.holds(given.framework) else None
    if order is None:
        return {"mode": "unheld"}
    engine.hooks.frameworks.used(given.framework)
    engine.hooks.announce(Hook(given.function, given.file, framework=given.framework))
    return order


def _take_news(engine: Engine, news: str, fields: Object) -> None:
    match news:
        case "announce":
            engine.new_hooks.found(fields["function"], fields.pop("parameters", ()))
            engine.hooks.announce(Hook(**fields))
        case "framework":
            engine.hooks.frameworks.found(LoadedFramework(**fields))
        case "unreadable":
            name, cause = fields["name"], clip(fields["cause"], 200)
            if not engine.playback.is_live or engine.plan.reuse_results:
                engine.hooks.check_unreadable(name, cause)
            engine.journal.warn(
                f"Replay does not know this version of {name}, and could not hold a tool ({cause}). {REMEDY}."
            )
        case "unloaded":
            for name in fields["classes"]:
                engine.journal.warn(
                    f"The class {clip(name)} is not loaded, so a tool's value came back as a likeness. "
                    "To get the real one, import the class before the tool is called."
                )
        case "unbuilt":
            cause = clip(fields["cause"], 200)
            raise HookError(f"a tool's recorded value cannot be rebuilt ({cause}). Record again, or give --tools live")
        case _:
            raise ValueError(f"{news!r:.40} is no question")
