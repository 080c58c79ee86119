"""A reply that says one thing again and again, until the output limit cuts it off.

The text alone is the evidence: such a reply is still repeating where it ends. Each API has its own word for the limit,
and most logs keep none.
"""

import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from replay.guards.calls import texts_in
from replay.model.patterns import lazy_regex
from replay.model.turns import ToolCall, Turn
from replay.values import utf8

# How many repeats, of how many bytes in all, are more than a refrain. Bytes follow tokens in any script.
ENOUGH = ((20, 1000), (5, 3000))
ENOUGH_IF_BROKEN = (8, 500)
SHORTEST = 160  # characters. No shorter text has enough bytes
MARKER = 40  # characters that a harness may add after the cut, such as "[truncated]"
PROBE, MOST_PROBES = 48, 16
FEWEST_SHUFFLED, MOST_SHUFFLED = 60, 12  # so many sentences in any order, of at most so many different ones
SENTENCE_WORDS = 4
PROMPTS_KEPT, PROMPT_LENGTH = 4, 2000
MOST_UNFINISHED = 25  # a list that was asked for may be so many times as long as what one reply holds

STOPS = ".!?…。！？؟।"  # noqa: RUF001
QUOTES = "\"'`“‘«「『„"  # noqa: RUF001
NUMBER = lazy_regex(r"\d+")
AMOUNT = lazy_regex(r"\d{1,3}(?:[,.]\d{3})+|\d{1,9}")
LIST_NUMBER = lazy_regex(r"^[ \t]*\d+[.)、]", re.MULTILINE)
SENTENCE_END = lazy_regex(r"\n|(?<=[.!?…؟।])\s|(?<=[。！？])")  # noqa: RUF001
# Signs of code or of a row of data, and of a number that is a part of a name.
NOT_PROSE = lazy_regex(r"""[|\t={}<>]|\w\(|\);|\S,\S|":|[A-Za-z_/][-#]?\d|\d[_/@]""")
# A word, or two characters of a script that has no spaces.
WORD = lazy_regex(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\s\d\u0e00-\u0eff\u3040-\u9fff]{2,}|\b[^\W\d]\b")
ESCAPE = lazy_regex(r"\\(?:u([0-9a-fA-F]{4})|n)")


class Ramble(NamedTuple):
    """What a reply repeats, and how often. `call` is the call whose arguments hold it, if they do."""

    text: str
    times: int
    is_broken: bool  # it ends in the middle of a sentence
    is_counted: bool = False  # the repeats differ in a number that counts them
    in_thinking: bool = False
    call: ToolCall | None = None

    def is_in(self, call: ToolCall) -> bool:
        return self.call is not None and self.call.place == call.place


class Rambles:
    """Finds the ramble in each reply of one conversation, unless the user asked for the repeats."""

    def __init__(self) -> None:
        self._prompts: deque[str] = deque(maxlen=PROMPTS_KEPT)

    def in_turn(self, turn: Turn) -> Ramble | None:
        if turn.prompt and (prompt := turn.prompt[-PROMPT_LENGTH:]) not in self._prompts:
            self._prompts.append(prompt)
        # A model that went on to a whole call has found its own way out.
        ramble = _in_call(turn.calls[-1], turn.cut_arguments) if turn.calls else _in_words(turn)
        return None if ramble is None or any(_asks_for(each, ramble) for each in self._prompts) else ramble


def _in_words(turn: Turn) -> Ramble | None:
    if len(turn.text) > MARKER:
        return _in_text(turn.text)
    thought = _in_text(turn.thinking)
    return thought._replace(in_thinking=True) if thought and (thought.is_broken or not turn.text.strip()) else None


def _in_call(call: ToolCall, cut_arguments: str) -> Ramble | None:
    if len(cut_arguments or call.signature) < SHORTEST:
        return None
    written = call.args or cut_arguments
    if isinstance(written, str) and written.lstrip().startswith("{"):  # JSON that was never closed
        ramble = _in_text(ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\n", written))
        return ramble and ramble._replace(call=call)
    # Whole arguments may be a file of equal lines, or filler. Some clients do close the JSON of a call that was cut.
    text = max((text for _, text in texts_in(call.args)), key=len, default="")
    ramble = _in_text(text)
    if ramble and ramble.is_broken and SENTENCE_END.search(text, len(text) - 2 * len(ramble.text)):
        return ramble._replace(call=call)
    return None


def _asks_for(prompt: str, ramble: Ramble) -> bool:
    """Whether a prompt quotes what is repeated, or names an amount that the reply fits."""
    amounts = [int("".join(NUMBER.findall(each))) for each in AMOUNT.findall(prompt)]
    if ramble.times in amounts and not ramble.is_broken:
        return True
    prompt, text = prompt.casefold(), LIST_NUMBER.sub("", ramble.text).strip(STOPS + " ").casefold()
    if text and any(quote + text in prompt for quote in QUOTES):
        return True
    wants_more = any(ramble.times <= amount <= ramble.times * MOST_UNFINISHED for amount in amounts)
    return wants_more and (ramble.is_counted or text in prompt)


def _in_text(text: str) -> Ramble | None:
    if len(text) < SHORTEST:
        return None
    return _word_for_word(text) or _with_a_counter(text) or _in_any_order(text)


def _word_for_word(text: str) -> Ramble | None:
    for start, period, ramble in _repeats_at_the_end(text):
        lap = text[start : start + period]
        if any(map(str.isalpha, lap)) or not NUMBER.search(lap):  # rows of zeros are data
            return ramble
    return None


def _with_a_counter(text: str) -> Ramble | None:
    """Sentences that differ only in their count. A table's rows differ in numbers too, but are no sentences."""
    masked = NUMBER.sub("0", text)
    for start, period, ramble in _repeats_at_the_end(masked):
        lap = masked[start : start + period]
        if not (width := lap.count("0")) or not _is_prose(lap):
            continue
        numbers = NUMBER.findall(text)[masked.count("0", 0, start) :][: width * (ramble.times - 1)]
        changing = [column for at in range(width) if len(set(column := numbers[at::width])) > 1]
        is_one_counter = len(changing) == 1 and _counts_up(changing[0])
        is_numbered_list = len(LIST_NUMBER.findall(_whole_lines(lap))) == width and _counts_up(numbers)
        if is_one_counter or is_numbered_list:
            return ramble._replace(text=ramble.text.replace("0", "N"), is_counted=True)
    return None


def _counts_up(numbers: list[str]) -> bool:
    return all(int(after[-9:]) - int(before[-9:]) == 1 for before, after in pairwise(numbers))


def _in_any_order(text: str) -> Ramble | None:
    """A few sentences that keep coming back, as in a thought that goes round with no fixed order."""
    *whole, last = [each.strip() for each in SENTENCE_END.split(text.rstrip())]
    counts: Counter[str] = Counter()
    for sentence in filter(None, reversed(whole)):
        if sentence not in counts and len(counts) == MOST_SHUFFLED:
            break
        counts[sentence] += 1
    repeated = [sentence for sentence, times in counts.most_common() if times > 2]
    if counts.total() < FEWEST_SHUFFLED or not any(sentence.startswith(last) for sentence in repeated):
        return None
    size = sum(len(utf8(sentence)) * counts[sentence] for sentence in repeated)
    if size < ENOUGH[-1][1] or not all(each[-1] in STOPS for each in repeated) or not _is_prose("\n".join(repeated)):
        return None
    return Ramble(repeated[0], counts[repeated[0]] + (last == repeated[0]), is_broken=last not in counts)


def _is_prose(lap: str) -> bool:
    lines = [line for line in _whole_lines(lap).splitlines() if line.strip()]
    is_wordy = len(WORD.findall(LIST_NUMBER.sub("", "\n".join(lines)))) >= SENTENCE_WORDS * max(len(lines), 1)
    return is_wordy and not NOT_PROSE.search(lap * 2)


def _repeats_at_the_end(text: str) -> Iterator[tuple[int, int, Ramble]]:
    """Where a long repeat that the text ends in begins, and the length of one lap. There is at most one."""
    anchor = len(text) - MARKER - PROBE
    probe, found = text[max(anchor, 0) : anchor + PROBE], anchor
    for _ in range(MOST_PROBES):  # a lap may hold the probe more than once
        if anchor <= 0 or (found := text.rfind(probe, 0, found + PROBE - 1)) < 0:
            return
        period = anchor - found
        start = found - _shared_length(text[:found][::-1], text[:anchor][::-1])
        end = anchor + _shared_length(text[found:], text[anchor:])
        is_broken = text[end - 1] not in STOPS + "\r\n" and text[end - period] not in "\r\n"
        is_broken &= text[start:end].rstrip()[-1:] not in STOPS
        after = text[end:].rstrip()
        if after and (not is_broken or after[0].isalnum()):
            continue  # the reply went on to something else
        times, size = (end - start + 1) // period, len(utf8(text[start:end]))
        limits = (*ENOUGH, ENOUGH_IF_BROKEN) if is_broken else ENOUGH
        if any(times >= least_times and size >= least_size for least_times, least_size in limits):
            yield start, period, Ramble(_from_its_beginning(text, start, period), times, is_broken)
            return


def _shared_length(one: str, other: str) -> int:
    """How many characters two texts begin with alike. Each step compares half of what is left."""
    known, most = 0, min(len(one), len(other))
    while known < most:
        middle = (known + most + 1) // 2
        known, most = (middle, most) if one[known:middle] == other[known:middle] else (known, middle - 1)
    return known


def _whole_lines(lap: str) -> str:
    """A lap, turned so that it begins with a line."""
    head, _, rest = lap.partition("\n")
    return rest + head


def _from_its_beginning(text: str, start: int, period: int) -> str:
    """One lap on one line. A repeat may seem to begin early, if what comes before it ends as a lap does."""
    lap = text[start : start + period]
    if start and not SENTENCE_END.search(text[max(start - 2, 0) : start]) and (cut := SENTENCE_END.search(lap * 2)):
        lap = (lap * 3)[cut.end() : cut.end() + period]
    return " ".join(lap.split()) or lap
