"""Results that look new only because of their ids: a deed's receipt, a renumbered page, the same rows again."""

import re
from collections import Counter
from typing import NamedTuple

from replay.guards import calls
from replay.guards.fingerprints import Latest, fingerprint, gist, once_per_call, without_figures
from replay.model.marks import DIGEST
from replay.model.patterns import lazy_regex
from replay.model.turns import ToolCall

LONGEST_RECEIPT = 4000  # characters
SERIAL_STEP = 0.02  # a serial number rises by less than this share of itself, and an amount seldom does
LONGEST_AMOUNT = 6  # digits
FEWEST_HANDLES = 3
MANY_LINES = 50  # a page of so many is known again by its lines, which is much quicker than cleaning it
SHORT_PAGE = 2000  # characters. A longer result is searched for handles only if there is a reason to expect them

TOKEN = lazy_regex(r"[A-Za-z0-9]+(?:[_.-][A-Za-z0-9]+)*")
TOKEN_PART = lazy_regex(r"[A-Za-z0-9]+")
RANDOM = lazy_regex(r"\d|[a-z][A-Z]")
AMOUNT = lazy_regex(r"[\d.]+[A-Za-z]{0,3}")
CLOCK = lazy_regex(r"\b(?:\d\d?:\d\d|\d{4}-\d\d-\d\d)\b")
ID_LABEL = lazy_regex(
    r"""(?:(?:(?<![a-z])(?i:id|key|code|ref|reference|number|n[or])|Id|Number)["']?[:=. ] ?["']?|[#№]|[a-z]/)\Z"""
)
# What a page calls an element by. The pattern starts with plain characters, which lets `re` skip to those.
HANDLE = lazy_regex(
    r"""( [\[(@\#:=] (?:
            (?<=\[) (?=\d+\])                                                          # [14]
          | (?:(?<=[iI]d[:=]|ef[:=]|ex[:=]) | (?<=[iI]d":|ef":|ex":)) \ ?["']? (?=\d)  # id=14, ref=14, index=14
          | (?:(?<=[:=]) \ ?["']?)? (?=[A-Za-z_-]{1,12}+\d)                            # e14, under any label
        )) [\w-]+""",
    re.VERBOSE,
)
# Where in a long list a call or its result is.
POSITION = lazy_regex(
    r"""(?=[acmnopst])  # the words' first letters, so that `re` need not try each word at every character
        (?:page|pagina|seite|cursor|offset|token|marker|skip|start|after|next|prev)\w{0,12}["']?[:=\ ]\ ?["']?
        [^\s"',&}\]]+""",
    re.VERBOSE | re.IGNORECASE,
)
LIST_OF_OBJECTS = lazy_regex(r"\[\s*\{")
LIST_WITH_ITEMS = lazy_regex(r"""\[\s*[\[{"'\d]""")


class Receipt(NamedTuple):
    """The result of a deed, split into what may be an id and all the rest."""

    form: int
    ids: int
    numbers: tuple[int, ...]  # those with no label to say whether they are ids or amounts

    def only_renumbers(self, before: "Receipt") -> bool:
        """Whether it is the receipt before, with a new id. An amount that has changed, such as a backlog, is news."""
        changes = [(was, now) for was, now in zip(before.numbers, self.numbers, strict=False) if was != now]
        are_serial = all(0 < now - was < SERIAL_STEP * was for was, now in changes)
        return self.form == before.form and are_serial and (self.ids != before.ids or bool(changes))


@once_per_call
def receipt_of(call: ToolCall) -> Receipt | None:
    """The receipt of a call that may have ordered, filed or sent something, or None for any other call."""
    result = call.result or ""
    if len(result) > LONGEST_RECEIPT or DIGEST in result or not calls.may_be_deed(call) or calls.fails(call):
        return None
    text, ids, numbers = CLOCK.sub("", gist(result)), list[str](), list[str]()

    def taken_out(found: re.Match[str]) -> str:
        token, before = found[0], text[max(found.start() - 16, 0) : found.start()]
        if _is_id(token, before, call.name):
            ids.append(token)
        elif token.isdigit():
            numbers.append(token)
        else:
            return token
        return "0"

    form, all_ids = fingerprint(TOKEN.sub(taken_out, text)), set(TOKEN_PART.findall(" ".join(ids)))
    # A scroll may come with the id of its request. Only for a sure deed does such noise name something that was made.
    named = [result] if calls.is_deed(call) else ids
    return Receipt(form, fingerprint(*named), tuple(0 if each in all_ids else int(each) for each in numbers))


def _is_id(token: str, before: str, tool: str) -> bool:
    """Whether a word or number names something. In "ticket 7" it does, if the tool is `create_ticket`."""
    if not RANDOM.search(token):
        return before.endswith(('"', "'", ": ", "=")) and ID_LABEL.search(before) is not None
    if ID_LABEL.search(before) or calls.words_in(tool).intersection(TOKEN_PART.findall(before.lower())[-1:]):
        return True
    return not AMOUNT.fullmatch(token) or len(token.partition(".")[0]) > LONGEST_AMOUNT


class FreshHandles:
    """Sees through the handles of a page's elements, and through the page numbers and cursors of a list."""

    def __init__(self) -> None:
        self._pages: Latest[int] = Latest(32)  # by what a page says: its fingerprint with the handles that it last had
        self._was_renumbered = False  # the last result was an old page with fresh handles

    def marks(self, call: ToolCall, *, asked_before: bool) -> tuple[int | None, int | None]:
        """Two fingerprints that such handles do not change: of the result if it is a page, and of call and result."""
        text, acts = call.result or "", not calls.only_looks(call)
        may_click = acts and len(call.signature) <= calls.LONGEST_PHRASE
        page = _page_mark(call) if asked_before or may_click or len(text) < SHORT_PAGE else None
        follows_renumbering, self._was_renumbered = self._was_renumbered, False
        if page:
            self._was_renumbered = self._pages.get(page, fingerprint(text)) != fingerprint(text)
            self._pages.put(page, fingerprint(text))
        # A look at one record after another is no repeat, however alike the records are.
        if acts and (page or follows_renumbering):
            return page, fingerprint(without_figures(call.signature), str(page or without_figures(text)))
        return page, _rows_mark(call)


@once_per_call
def _page_mark(call: ToolCall) -> int | None:
    """A page's fingerprint without its elements' handles, which a browser hands out afresh. None if it has none."""
    text = call.result or ""
    labels = Counter(HANDLE.findall(text))
    label, count = max(labels.items(), key=lambda each: each[1], default=("", 0))
    if count < FEWEST_HANDLES:
        return None
    pieces = HANDLE.sub(lambda found: "\0" if found[1] == label else found[0], text).split("\0")
    # Rows that are all alike but for their ids are a list of ids, and those are the content.
    return fingerprint(gist("".join(pieces))) if len(set(pieces[1:-1])) >= FEWEST_HANDLES - 1 else None


@once_per_call
def _rows_mark(call: ToolCall) -> int | None:
    """A fingerprint that is equal for pages of one list that hold the same rows. None if it is no page, or is empty."""
    text = call.result or ""
    if text.count("\n") >= MANY_LINES or not POSITION.search(call.signature[: calls.LONGEST_PHRASE]):
        return None
    has_rows = LIST_OF_OBJECTS.search(text) if "[]" in text else LIST_WITH_ITEMS.search(text) or text.count("\n") > 1
    if not has_rows or calls.says_not_there(text):
        return None
    return fingerprint(POSITION.sub("", call.signature), gist(POSITION.sub("", text)))
