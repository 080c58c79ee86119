"""Keeps credentials out of what is written."""

import re
from collections.abc import Iterable, Mapping

from replay.values import REDACTED, Json, dumps

SHORTEST = 6
SECRET_NAME = re.compile(
    r"(?:^|_)(?:\w*(?:API|ACCESS|SECRET|PRIVATE)KEY|KEY|\w*TOKEN|\w*SECRET|\w*PASSWORD|PASSWD|PASS|PASSPHRASE|PAT)"
    r"(?:_(?!(?:FILE|PATH|DIR|URL|NAME|LIMIT|COUNT|BUDGET|TYPE|HELPER)$)\w+)?\d*$|(?:^|_)(?:CREDENTIAL|API_?KEY)S$",
    re.IGNORECASE,
)
NO_SECRET = re.compile(r"\d{1,7}|true|false|none|null|enabled|disabled|default", re.IGNORECASE)
# Each shape starts with a literal, so that searching a long text is quick.
KEY_SHAPES = [
    re.compile(shape)
    for shape in (
        r"sk-(?<![\w-]sk-)(?:ant-[\w-]{8,}|(?=[\w-]{0,200}\d)[\w-]{20,})",
        r"k_live_[A-Za-z0-9]{16,}",
        r"A[KS]IA[A-Z0-9]{16}\b",
        r"AIza[\w-]{35}",
        r"gh[pousr]_[A-Za-z0-9]{30,}",
        r"github_pat_\w{30,}",
        r"glpat-[\w-]{20,}",
        r"hf_[A-Za-z0-9]{30,}",
        r"xox[abprs]-[\w-]{10,}",
        r"eyJ(?<![\w-]eyJ)[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=\\]{40,}",
    )
]
WORD = re.compile(r"\S+")


class Secrets:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._values: list[str] = []
        self.add(value for name, value in environment.items() if SECRET_NAME.search(name))

    def add(self, values: Iterable[str]) -> None:
        for value in values:
            value = re.sub(r"(?i)^(bearer|basic) +", "", value.strip())
            if len(value) >= SHORTEST and value not in self._values and not NO_SECRET.fullmatch(value):
                # A tool may print it inside JSON.
                self._values = sorted({*self._values, value, dumps(value)[1:-1]}, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        """Word by word, so that on play each span stands for a run of non-space characters."""
        if len(text) < SHORTEST:
            return text
        for value in self._values:
            if value in text:
                text = text.replace(value, WORD.sub(REDACTED, value))
        for shape in KEY_SHAPES if len(text) >= 15 else ():
            text = shape.sub(lambda found: WORD.sub(REDACTED, found[0]), text)
        return text

    def scrub_value(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {self.scrub(name): self.scrub_value(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.scrub_value(item) for item in value]
        return self.scrub(value) if isinstance(value, str) else value
