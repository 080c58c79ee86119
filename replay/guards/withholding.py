"""What one conversation has shown of its tools, and which of them is withheld for a turn."""

from dataclasses import dataclass, field

from replay.guards.calls import COMMAND_KEYS, SHORT, identity, is_error
from replay.model.patterns import lazy_regex
from replay.model.turns import ToolCall

BLAMES_ARGUMENTS = lazy_regex(r"(?i)invalid|validation|argument|parameter|\bmust\b|required|syntax")


@dataclass
class Toolbox:
    """One conversation's tools. Those that are `due` are withheld from its next turn."""

    offered: list[str] | None = None  # in the latest turn. None where the host cannot tell
    worked: set[str] = field(default_factory=set)
    forbidden: set[str] = field(default_factory=set)  # a user's own guard has refused a call of each
    refused_in: dict[int, int] = field(default_factory=dict)  # by a call's identity: the turn of its first refusal
    due: dict[str, str] = field(default_factory=dict)  # by tool: the label of the guard that withholds it
    withheld: dict[str, str] = field(default_factory=dict)  # the same, for the latest turn
    had_chance: bool = False  # a tool was withheld in one of the turns in a row that were wholly refused

    def begin_turn(self, offered: list[str] | None) -> None:
        self.offered, self.withheld, self.due = offered, self.due, {}
        # The agent may have changed its tools meanwhile, and left no other.
        if not set(offered or ()) - self.withheld.keys():
            self.withheld = {}
        self.had_chance |= bool(self.withheld)

    @property
    def suggestible(self) -> list[str] | None:
        """The tools to which a refusal may point. A model tends to take the first, so those it has used come last."""
        if self.offered is None:
            return None
        ruled_out = self.forbidden | self.due.keys()
        return sorted((name for name in self.offered if name not in ruled_out), key=lambda name: name in self.worked)

    def note_result(self, call: ToolCall) -> None:
        """A tool also works if it finds nothing, or finds fault with its arguments."""
        if call.name not in self.worked and (
            not is_error(call) or BLAMES_ARGUMENTS.search(call.result or "", 0, SHORT)
        ):
            self.worked.add(call.name)

    def has_other_uses(self, call: ToolCall) -> bool:
        """Whether the tool may well work with other arguments: it runs commands, or has worked before."""
        runs_commands = isinstance(call.args, dict) and not call.args.keys().isdisjoint(COMMAND_KEYS)
        return runs_commands or call.name in self.worked

    def note_allowed(self, call: ToolCall) -> None:
        if self.refused_in:
            self.refused_in.pop(identity(call), None)

    def withholds_after(self, refused: ToolCall, guard: str) -> bool:
        """Note a refusal. Gives whether that has the tool withheld, which must leave the model another."""
        is_made_again = self.refused_in.setdefault(identity(refused), refused.turn) < refused.turn
        left = set(self.offered or ()) - self.due.keys()
        if not is_made_again or refused.name in self.withheld or not left > {refused.name}:
            return False
        self.due[refused.name] = guard
        return True
