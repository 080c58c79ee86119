"""The words that a model gets as the result of a refused call."""

from collections.abc import Sequence

from replay.apis import DIALECTS
from replay.model.patterns import lazy_regex
from replay.model.turns import Turn

MOST_NAMED = 8  # other tools. A longer list only repeats what the model was offered
PLAIN_NAME = lazy_regex(r"[\w.:/-]{1,128}")  # any other name could pass for words of ours

REFUSED = "Error: this call was refused and did not run. {message}"
# Chosen with `make bench-model`. A small model ignored it once a sentence followed the list.
TOOL_FAILS = "Error: {tool} is not working. Do not call {tool} again. Use one of these instead: {others}."
CALL_FAILS = "Do not make this call again. {ways}, or stop and explain what is blocking you."


def refusal_text(message: str) -> str:
    """For a user's own refusal, a repeated deed, a limit or a stop. It suggests no other way."""
    return REFUSED.format(message=message)


def dead_end_text(message: str, tool: str, offered: Sequence[str] | None, has_other_uses: bool) -> str:
    """For a call that only fails or brings nothing. A tool that `has_other_uses`, such as a shell, stays on offer."""
    others = [name for name in offered or () if name != tool]
    can_name = 0 < len(others) <= MOST_NAMED and all(map(PLAIN_NAME.fullmatch, (tool, *others)))
    if can_name and not has_other_uses:
        return TOOL_FAILS.format(tool=tool, others=", ".join(others))
    if can_name:
        ways = f"Use other arguments or another tool ({', '.join(others)})"
    elif others:
        ways = "Use other arguments or another tool"
    else:
        ways = "Try another way" if offered is None else "Use other arguments"
    return f"{REFUSED.format(message=message)} {CALL_FAILS.format(ways=ways)}"


def offered_in(turn: Turn) -> list[str] | None:
    """The tools that the agent let the model call in a turn. None if the source does not say."""
    if any(call.in_text for call in turn.calls):
        return None
    if turn.exchange and turn.exchange.request.api in DIALECTS:
        request = turn.exchange.request  # the agent's own, from which no tool was withheld
        return DIALECTS[request.api].callable_tools(request.settings) or None
    return list(turn.setup.tools) if turn.setup and turn.setup.tools else None
