"""A browser's text box loses a carriage return, and hides other control characters. There, each has a stand-in.

So has a secret, which the page never gets, and which must still be in the text after an edit.
"""

import re

from replay.render.words import UNSAFE
from replay.secrets.roles import Role
from replay.secrets.shown import shown_secrets

OPENS, CLOSES = "\u27ea", "\u27eb"
NEEDS_STAND_IN = re.compile(f"{UNSAFE.pattern}|{OPENS}")
STAND_IN = re.compile(rf"{OPENS}(\\r|\\x[0-9a-f]{{2}}|\\u[0-9a-f]{{4}}){CLOSES}")
HIDDEN = re.compile(rf"{OPENS}secret \d+{CLOSES}")

_stand_ins: dict[str, str] = {}  # by the secret that each hides


def to_edit(text: str) -> str:
    def hidden(secret: str, spelling: object) -> str:
        return _stand_ins.setdefault(secret, f"{OPENS}secret {len(_stand_ins) + 1}{CLOSES}")

    return shown_secrets().replaced(text, Role.TEXT, hidden, _with_visible_characters)


def _with_visible_characters(text: str) -> str:
    return NEEDS_STAND_IN.sub(lambda found: OPENS + found[0].encode("unicode_escape").decode() + CLOSES, text)


def as_edited(text: str) -> str:
    secrets = {stand_in: secret for secret, stand_in in _stand_ins.copy().items()}
    text = HIDDEN.sub(
        lambda found: _with_visible_characters(secrets[found[0]]) if found[0] in secrets else found[0], text
    )
    return STAND_IN.sub(lambda found: found[1].encode().decode("unicode_escape"), text)
