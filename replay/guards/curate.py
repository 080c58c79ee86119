"""The `curate` guard, which gives the model a lighter history, and the tokens that it would have saved."""

from collections import deque
from collections.abc import Sequence

from replay.guards.base import Curate, Guard, NextTurn, at_least
from replay.model.run import Action, Run
from replay.model.turns import Place, ToolCall, Turn
from replay.values import group_by, plural

MASK = "[An old result was removed to save space. Call the tool again if you need it.]"
SUMMARY_HEAD = "[Earlier calls were removed to save space. This is a summary of them, up to this one.]"
SUMMARY_INSTRUCTION = (
    "Below are tool calls that an agent made, with their results. Write a short summary that the agent can work from "
    "in their place. Keep every fact, name, number, path and error that it may still need."
)
BYTES_PER_TOKEN = 4


class Curator(Guard):
    """Collapse repeated failures into one note, and mask results older than this many turns, every `step` turns.

    With `summarise=true`, a model summarises the old turns instead.
    """

    def __init__(self, keep: int = 10, *, step: int = 5, summarise: bool = False) -> None:
        self.keep = at_least(1, keep, "keep")
        self.step = at_least(1, step, "step")
        if not isinstance(summarise, bool):
            raise ValueError("summarise must be true or false")
        self.summarise = summarise
        self.turns: deque[int] = deque()  # whose results are still sent
        self.sent: dict[Place, ToolCall] = {}
        self.failures: dict[tuple[str, str | None], tuple[Place, int]] = {}
        self.collapsed: dict[Place, str | None] = {}
        self.summary_place: Place | None = None

    def after_turn(self, turn: Turn) -> None:
        self.turns.append(turn.number)

    def after_call(self, call: ToolCall) -> None:
        self.sent[call.place] = call
        if not call.failed:
            return
        failure = (call.signature, call.result)
        earlier, count = self.failures.get(failure, (None, 0))
        self.failures[failure] = (call.place, count + 1)
        if earlier is not None:
            # A failure that is already masked stays as it is, and with it the cached start of the prompt.
            if self.sent.pop(earlier, None):
                self.collapsed[earlier] = None
            note = f"[This call has now failed {count + 1} times in this way. The earlier attempts are left out.]"
            self.collapsed[call.place] = f"{call.result}\n\n{note}"

    def before_turn(self, turn: NextTurn) -> Curate | None:
        collapsed, self.collapsed = self.collapsed, {}
        old = self._take_old()
        if old and self.summarise:
            edits: dict[Place, str | None] = dict.fromkeys(call.place for call in old)
            if self.summary_place:
                edits[self.summary_place] = None
            self.summary_place = old[-1].place
            edits[self.summary_place] = SUMMARY_HEAD
            # The summary follows the last edit, so a collapse of newer failures waits for a turn.
            self.collapsed = {place: text for place, text in collapsed.items() if place > old[-1].place}
            edits = {place: text for place, text in collapsed.items() if place < old[-1].place} | edits
            return Curate(f"Summarised {plural(len(old), 'old result')}.", edits, SUMMARY_INSTRUCTION)
        masked = {call.place: MASK for call in old if len(call.result or "") > len(MASK)}
        done = ["Collapsed a repeated failure."] * bool(collapsed)
        done += [f"Masked {plural(len(masked), 'old result')}."] * bool(masked)
        return Curate(" ".join(done), collapsed | masked) if done else None

    def _take_old(self) -> list[ToolCall]:
        if len(self.turns) < self.keep + self.step:
            return []
        last = max(self.turns.popleft() for _ in range(len(self.turns) - self.keep))
        return [self.sent.pop(place) for place in sorted(self.sent) if place[0] <= last]


def tokens_spared(run: Run, actions: Sequence[Action]) -> int:
    """An estimate of the tokens that curation would have kept from being sent.

    A result is sent again on every later turn, so what an edit takes out counts once for each of them.
    """
    edits_before = group_by((action for action in actions if action.edits), lambda action: action.turn)
    size: dict[Place, int] = {call.place: len((call.result or "").encode(errors="replace")) for call in run.calls}
    lighter_by: dict[int, int] = {}
    spared = 0
    for turn in run.turns:
        for action in edits_before.get(turn.number, ()):
            for place, text in action.edits.items():
                now = len((text or "").encode(errors="replace"))
                lighter_by[turn.conversation] = lighter_by.get(turn.conversation, 0) + size.get(place, now) - now
                size[place] = now
        spared += lighter_by.get(turn.conversation, 0)
    return max(spared // BYTES_PER_TOKEN, 0)
