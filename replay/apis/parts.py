"""What every API does with content: its text, its tidy form, and the results in it."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from replay.model.marks import label
from replay.values import REDACTED, Json, Object, as_text


class WireResult(NamedTuple):
    """A tool's result as a message has it. The last three fields are needed only to write one."""

    call_id: str
    text: str
    error: bool = False
    final: bool = True
    call_type: str = ""  # the type of the part that asked for it
    position: int = 0  # of its call, among those of the reply
    asked_in: Mapping[str, Json] = MappingProxyType({})  # that part itself


class ResultEdit(NamedTuple):
    """A change to a result on its way to the model: new text in its place, or a note after it."""

    text: str | None = None
    note: str = ""
    clears_error: bool = False  # the new text is no failure, whatever the old one was

    def applied_to(self, content: Json, text_type: str) -> Json:
        content = content if self.text is None else self.text
        if not self.note:
            return content
        if isinstance(content, list):
            return [*content, {"type": text_type, "text": self.note}]
        return f"{as_text(content)}\n\n{self.note}"


# Given a result's call id: how to change the result, or None to leave it out.
Editor = Callable[[str], ResultEdit | None]


def in_call_order(
    given: Sequence[Object], is_result: Callable[[Object], object], added: Sequence[tuple[int, Object]]
) -> list[Object]:
    """Put results among those given, each at its call's position. Some servers pair the two by position alone."""
    merged = list(given)
    for position, result in added:
        places = [at for at, each in enumerate(merged) if is_result(each)]
        after_all = places[-1] + 1 if places else 0
        merged.insert(places[position] if position < len(places) else after_all, result)
    return merged


def text_of(content: Json) -> str:
    """The text in a message's content. What is not text gets a label, which differs when it does."""
    if not isinstance(content, list):
        return as_text(content)
    return "\n".join(_block_text(block) for block in content)


def _block_text(block: Json) -> str:
    if not isinstance(block, dict):
        return as_text(block)
    kind = as_text(block.get("type"))
    if block.get("text") is not None or kind.endswith("text"):
        return as_text(block.get("text"))
    return text_of(block.get("content")) if "role" in block else label(kind, tidy(block))


def tidy(item: Json) -> Json:
    """Drop what does not change a protocol object's meaning. Only `content` is entered, so never a tool's input."""
    if not isinstance(item, dict):
        return item
    kept = {name: value for name, value in item.items() if value is not None and name != "cache_control"}
    if kept.get("is_error") is False:
        del kept["is_error"]
    if isinstance(kept.get("content"), list):
        kept["content"] = tidy_content(kept["content"])
    return kept


def tidy_content(blocks: list[Json]) -> Json:
    blocks = [tidy(block) for block in blocks]
    only = blocks[0] if len(blocks) == 1 and isinstance(blocks[0], dict) else {}
    return only["text"] if only.keys() == {"type", "text"} and only["type"] in ("text", "input_text") else blocks


def tidy_settings(body: Object, history_field: str) -> Object:
    settings = {name: value for name, value in tidy(body).items() if name != history_field}
    if not settings.get("stream"):
        settings.pop("stream", None)
    if "tools" in settings:
        settings["tools"] = [tidy(tool) for tool in settings["tools"]]
    return settings


def masked(item: Object, *fields: str) -> Object:
    return {name: REDACTED if name in fields else value for name, value in item.items()}
