"""Results of tau-bench and tau2-bench: many runs, each with its reward."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from replay.apis import DIALECTS
from replay.apis.parts import text_of
from replay.errors import InputError
from replay.importers.content import (
    Content,
    DamagedRun,
    call_part,
    dollars,
    is_inside,
    opened,
    read_each,
    read_within_limit,
    runs_of,
)
from replay.importers.messages import ROLES, builder_for
from replay.model.builder import Draft, TurnBuilder
from replay.model.run import Run
from replay.model.turns import Part, Setup
from replay.model.usage import Usage
from replay.values import SHAPE_ERRORS, Json, Object, as_count, as_text, loads, shape_problem

SOLVED_FROM = 0.999

WHOLE_ENDINGS = (None, "user_stop", "agent_stop")
INDEX_NAMES = ("results.json", "results.json.gz")
FOLDER = "simulations"  # beside the index, with a file for each run


def recognises(content: Content) -> bool:
    fields = content.fields
    return "traj" in content.first or "simulations" in fields or _is_index(fields) or _is_simulation(fields)


def read(content: Content) -> Iterator[Run | DamagedRun]:
    document, source = content.fields, content.source
    if "traj" in content.first:
        return _runs_of_tau_bench(content)
    if _is_simulation(document):
        return iter([_run_of(source, _setup_beside(Path(source)), document)])
    if _is_index(document):
        return _runs_in_folder(Path(source), _setup_of(document))
    return runs_of("run", enumerate(document["simulations"]), partial(_run_of, source, _setup_of(document)))


def _is_index(fields: Object) -> bool:
    return not fields.get("simulations") and fields.keys() >= {"info", "tasks", "simulation_index"}


def _is_simulation(fields: Object) -> bool:
    return fields.keys() >= {"task_id", "termination_reason"} and not fields.keys().isdisjoint(("messages", "ticks"))


def _task_of(result: Object) -> str | None:
    return as_text(result.get("task_id")) or None


def _role_of(message: Object) -> str:
    if message["role"] not in ROLES:
        raise ValueError(f"the role {message['role']!r:.40} is none of {', '.join(ROLES)}")
    return str(message["role"])


def _is_solved(reward: Json) -> bool | None:
    if reward is None:
        return None
    with suppress(ValueError):
        if math.isfinite(float(reward)):
            return float(reward) >= SOLVED_FROM
    raise ValueError(f"the reward {reward!r:.40} is not a number")


def _runs_of_tau_bench(content: Content) -> Iterator[Run | DamagedRun]:
    def read_result(result: Object) -> Run:
        history = result["traj"]
        read_each("message", enumerate(history, 1), _role_of)
        system = text_of(history[0]["content"]) if history and history[0]["role"] == "system" else ""
        turns = builder_for(DIALECTS["chat"], history, system=system).turns(Setup(system=system))
        return Run(turns, content.source, solved=_is_solved(result.get("reward")), task=_task_of(result))

    return runs_of("run", enumerate(result for _, result in content.records_or_errors()), read_result)


# A run of tau2-bench


def _setup_of(document: Object) -> Setup:
    info = document.get("info") or {}
    model = as_text((info.get("agent_info") or {}).get("llm"))
    return Setup(model, as_text((info.get("environment_info") or {}).get("policy")))


def _run_of(source: str, setup: Setup, simulation: Object) -> Run:
    builder = TurnBuilder()
    if simulation.get("messages") is None and "ticks" in simulation:
        _read_ticks(builder, setup.model, simulation["ticks"] or ())
    else:
        messages = list(enumerate(simulation["messages"], 1))
        # The benchmark opens each dialogue with a canned greeting, which no model wrote.
        first = messages[0][1] if messages else {}
        if first.get("role") == "assistant" and not (first.get("tool_calls") or first.get("usage")):
            del messages[0]
        read_each("message", messages, partial(_read_message, builder, setup.model))
    turns = builder.turns(setup._replace(system=as_text(simulation.get("policy")) or setup.system))
    solved = _is_solved((simulation.get("reward_info") or {}).get("reward"))
    cut_off = simulation.get("termination_reason") not in WHOLE_ENDINGS
    return Run(turns, source, solved=solved, cut_off=cut_off, task=_task_of(simulation))


def _read_message(builder: TurnBuilder, model: str, message: Object) -> None:
    role = _role_of(message)
    if role == "assistant":
        turn = builder.begin(model)
        turn.cost = dollars(message.get("cost"))
        if (usage := message.get("usage")) and usage.get("prompt_tokens"):
            turn.usage = Usage(as_count(usage["prompt_tokens"]), as_count(usage.get("completion_tokens")))
        _add_reply(builder, turn, message.get("content"), message.get("tool_calls") or ())
    elif role == "tool" and message.get("requestor") != "user":
        _add_result(builder, message)
    elif role == "user" and not message.get("tool_calls"):
        builder.user(as_text(message.get("content")))
    elif role == "system":
        builder.aside("system", as_text(message.get("content")))


def _read_ticks(builder: TurnBuilder, model: str, ticks: Sequence[Object]) -> None:
    """In a voice run both sides speak in slices of time. A turn ends with calls, or when the user alone speaks."""
    turn: Draft | None = None
    heard: list[str] = []

    def read_tick(tick: Object) -> None:
        nonlocal turn
        said, user_said = ((tick.get(f"{side}_chunk") or {}).get("content") for side in ("agent", "user"))
        calls = tick.get("agent_tool_calls") or ()
        if user_said:
            heard.append(as_text(user_said))
        if said or calls:
            if turn is None and heard:
                builder.user("".join(heard))
                heard.clear()
            turn = turn or builder.begin(model)
            _add_reply(builder, turn, said, calls)
        if calls or (user_said and not said):
            turn = None
        for result in tick.get("agent_tool_results") or ():
            _add_result(builder, result)

    read_each("tick", enumerate(ticks, 1), read_tick)


def _add_reply(builder: TurnBuilder, turn: Draft, text: str | None, calls: Sequence[Object]) -> None:
    if text:
        builder.add(turn, Part(as_text(text)))
    for call in calls:
        builder.add(turn, call_part(call.get("id"), call["name"], call["arguments"]))


def _add_result(builder: TurnBuilder, message: Object) -> None:
    builder.result(as_text(message.get("id")), as_text(message.get("content")), bool(message.get("error")))


# tau2-bench's runs as a folder with an index


def files_behind(path: str) -> list[str]:
    """The files that hold the runs, if the path is a folder's index. Nothing for any other path."""
    index = Path(path)
    files = _simulation_files(index) if index.name in INDEX_NAMES else []
    try:
        return list(map(str, files)) if files and _is_index(_load(index)) else []
    except InputError:
        return []  # its reader will name the damage


def _simulation_files(index: Path) -> list[Path]:
    return sorted(file for pattern in ("[!.]*.json", "[!.]*.json.gz") for file in (index.parent / FOLDER).glob(pattern))


def _runs_in_folder(index: Path, setup: Setup) -> Iterator[Run | DamagedRun]:
    files = _simulation_files(index)
    if not files:
        raise InputError(f"{index} is only an index, and there are no runs in {index.parent / FOLDER}")
    yield from runs_of(
        "", ((f"{FOLDER}/{file.name}", file) for file in files), lambda file: _run_of(str(index), setup, _load(file))
    )


def _load(path: Path) -> Object:
    try:
        with opened(str(path)) as file:
            return dict(loads(read_within_limit(file, str(path))))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except SHAPE_ERRORS as error:
        raise InputError(f"{path}: {shape_problem(error)}") from None


def _setup_beside(simulation: Path) -> Setup:
    """Only the index names the model and the policy."""
    folder = simulation.absolute().parent
    indexes = (folder.parent / name for name in INDEX_NAMES if folder.name == FOLDER)
    index = next((each for each in indexes if is_inside(each) and each.is_file()), None)
    return _setup_in(index, index.stat().st_mtime_ns) if index else Setup()


@lru_cache(maxsize=4)
def _setup_in(index: Path, changed: int) -> Setup:
    """An index holds every task, so it is not parsed again for each run."""
    try:
        return _setup_of(_load(index))
    except InputError:
        return Setup()  # the run is whole without it
