"""What a page sends: the fields of its address and of its form, and the recorded text that was edited in them."""

import re
from collections.abc import Iterable

from replay.errors import UsageError
from replay.render.words import UNSAFE
from replay.secrets.roles import Role
from replay.secrets.shown import shown_secrets
from replay.values import group_by

LARGEST = 10**9
# A browser's text box loses a carriage return and hides other control characters, so each is shown as an escape in
# these brackets. So is a secret, which the page never gets, and which must still be in the text after an edit.
OPENS, CLOSES = "\u27ea", "\u27eb"
NEEDS_ESCAPE = re.compile(f"{UNSAFE.pattern}|{OPENS}")
ESCAPE = re.compile(rf"{OPENS}(\\r|\\x[0-9a-f]{{2}}|\\u[0-9a-f]{{4}}){CLOSES}")
HIDDEN = re.compile(rf"{OPENS}secret \d+{CLOSES}")

_placeholders: dict[str, str] = {}  # by the secret that each hides


def to_edit(text: str) -> str:
    """Recorded text as a text box shows it."""

    def hidden(secret: str, spelling: object) -> str:
        return _placeholders.setdefault(secret, f"{OPENS}secret {len(_placeholders) + 1}{CLOSES}")

    return shown_secrets().replaced(text, Role.TEXT, hidden, _with_visible_characters)


def _with_visible_characters(text: str) -> str:
    return NEEDS_ESCAPE.sub(lambda found: OPENS + found[0].encode("unicode_escape").decode() + CLOSES, text)


def as_edited(text: str) -> str:
    """The text that a box stands for, with its secrets and control characters back."""
    secrets = {placeholder: secret for secret, placeholder in _placeholders.copy().items()}
    text = HIDDEN.sub(
        lambda found: _with_visible_characters(secrets[found[0]]) if found[0] in secrets else found[0], text
    )
    return ESCAPE.sub(lambda found: found[1].encode().decode("unicode_escape"), text)


class Fields:
    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._pairs = group_by(pairs, lambda pair: pair[0])

    def __contains__(self, name: str) -> bool:
        return name in self._pairs

    def all(self, name: str) -> list[str]:
        return [value for _, value in self._pairs.get(name, ())]

    def text(self, name: str) -> str:
        """The last of that name, so that a form's field counts before the address's."""
        return self._pairs[name][-1][1] if name in self else ""

    def choice(self, name: str, choices: Iterable[str], default: str) -> str:
        return self.text(name) if self.text(name) in choices else default

    def number(self, name: str, most: int = LARGEST) -> int | None:
        return _number(self.text(name), name, most) if self.text(name).strip() else None

    def words(self, name: str) -> list[str]:
        return re.findall(r"[^\s,]+", self.text(name))

    def numbers(self, name: str) -> list[int]:
        return [_number(word, name, LARGEST) for word in self.words(name)]

    def by_position(self, name: str) -> dict[int, str]:
        """The fields `name.0`, `name.1` and so on."""
        found = (re.fullmatch(rf"{name}\.([0-9]{{1,9}})", each) for each in self._pairs)
        return {int(each[1]): self.text(each[0]) for each in found if each}

    def edited(self, name: str) -> dict[int, str]:
        """The fields `name.0`, `name.1` and so on, of boxes that were filled with recorded text."""
        return {position: as_edited(text) for position, text in self.by_position(name).items()}


def _number(text: str, name: str, most: int) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,10}\s*", text) or not 1 <= int(text) <= most:
        limit = f" to {most:,}" if most < LARGEST else ""
        raise UsageError(f"{name} takes a whole number from 1{limit}, and not {text!r:.40}")
    return int(text)
