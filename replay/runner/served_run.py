"""What the tool hook asks the proxy, from inside the agent's process."""

from replay.engine.engine import Engine
from replay.engine.held_tools import Dispatch
from replay.engine.hooks import REMEDY, LoadedFramework
from replay.engine.offline import OfflineConnection, requests_in
from replay.errors import HookError, InputError
from replay.model.entries import Hook
from replay.values import SHAPE_ERRORS, Object, check_depth, clip, loads


async def answer_hook(engine: Engine, question: str, content: bytes) -> Object:
    """The hook may `begin` a run of a function or `dispatch` a framework's call, `end` either, or bring news."""
    if engine.error:
        raise engine.error
    try:
        fields = loads(content)
        check_depth(fields)
        if question == "end":
            answer, ended = {}, fields
        elif question in ("begin", "dispatch"):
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
    order = engine.tools.dispatch(given) if engine.hooks.holds_frameworks else None
    if order is None:
        return {"mode": "unheld"}
    engine.hooks.frameworks.used(given.framework)
    for file, digest in given.files or [("", "")]:
        hook = Hook(given.function, file, digest, framework=given.framework)
        engine.hooks.announce(hook)
        if order["mode"] == "recorded":
            engine.hooks.check_unchanged(hook)
    return order


def _take_news(engine: Engine, news: str, fields: Object) -> None:
    match news:
        case "announce":
            engine.hooks.announce(Hook(**fields))
        case "framework":
            engine.hooks.frameworks.found(LoadedFramework(**fields))
        case "unreadable":
            name, cause = fields["name"], clip(fields["cause"], 200)
            if not engine.playback.is_live:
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
