"""Finds credentials that can be told by their look alone: well-known keys, private keys, and passwords in URLs."""

import re
from collections.abc import Iterator

from replay.dialects.credentials import CREDENTIAL_PARAMETER


def _at_word_start(prefix: str) -> str:
    """The prefix where no letter or digit stands before it, unless that ends an escape: a colour, `\\n` or `%20`."""
    escapes = (r"[\d\[][mK]", r"\(B", r"\\[nrtbf]", r"\\u[0-9a-fA-F]{4}", "%[0-9a-fA-F]{2}")
    after_escape = "|".join(f"(?<={escape}{prefix})" for escape in escapes)
    return f"{prefix}(?:(?<![A-Za-z0-9]{prefix})|{after_escape})"


# Each shape comes with a literal that it holds, which is much quicker to look for.
KEYS = [
    (literal, re.compile(shape))
    for literal, shape in (
        ("sk-ant-", _at_word_start("sk-ant-") + r"[\w-]{8,}"),
        ("sk-", _at_word_start("sk-") + r"(?<![A-Za-z][-_]sk-)(?=[\w-]{0,200}\d)[\w-]{20,}"),
        ("k_live_", r"[a-z]?k_live_[A-Za-z0-9]{16,}"),
        ("AKIA", r"AKIA[A-Z0-9]{16}\b"),
        ("ASIA", r"ASIA[A-Z0-9]{16}\b"),
        ("AIza", _at_word_start("AIza") + r"[\w-]{35}"),
        ("ya29.", _at_word_start(r"ya29\.") + r"[\w.-]{30,}"),
        ("gh", r"gh[pousr]_[A-Za-z0-9]{30,}"),
        ("github_pat_", r"github_pat_\w{30,}"),
        ("glpat-", r"glpat-[\w-]{20,}"),
        ("hf_", _at_word_start("hf_") + "[A-Za-z0-9]{30,}"),
        ("gsk_", r"gsk_[A-Za-z0-9]{40,}"),
        ("xai-", r"xai-[A-Za-z0-9]{40,}"),
        ("npm_", r"npm_[A-Za-z0-9]{36,}"),
        ("pypi-AgE", r"pypi-AgE[\w-]{50,}"),
        ("GOCSPX-", r"GOCSPX-[\w-]{20,}"),
        ("xox", r"xox[abprs]-[\w-]{10,}"),
    )
]
WEB_TOKEN = re.compile(r"eyJ[\w-]{10,2000}+\.eyJ[\w-]{10,}+\.[\w-]{10,}")
URL_PASSWORD = re.compile(r"://(?P<user>[^\s/:@]{0,200}+):(?!\d+[?#])(?P<value>[^\s/\"]{1,500})@")
URL_PARAMETER = re.compile(rf"[?&](?:{CREDENTIAL_PARAMETER.pattern})=(?P<value>[\w.~%+/=-]+)", re.IGNORECASE)
# Source code and manuals are full of URLs such as postgres://user:password@host and ?key=${KEY}.
NO_EXAMPLE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^${<*][^{<]{7,}")

PRIVATE_KEY_START = re.compile(r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
PRIVATE_KEY_END = re.compile(r"(?:(?!-----BEGIN).){0,600}?-----END [A-Z0-9 ]{0,40}-----", re.DOTALL)
# Before the first line of a key come its headers, and before each line whatever a tool put there.
FIRST_KEY_LINE = re.compile(r"(?:(?!-----[BE]).){0,1000}?(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{24,}+=*", re.DOTALL)
NEXT_KEY_LINE = re.compile(r"(?:(?!-----[BE]).){0,300}?(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{24,}+=*", re.DOTALL)
CUT_KEY_LINE = re.compile(r"(?:\r?\n|\\n)[^\n\"]{0,200}?[A-Za-z0-9+/]{4,23}=*(?=\s*\Z|\.\.\.|…)")

BASE64_RUN = re.compile(r"[A-Za-z0-9+/_-]*")
SHORTEST_PAYLOAD = 64
LONGEST_KEY = 256


def shapes_in(text: str) -> Iterator[tuple[int, int]]:
    for literal, shape in KEYS:
        if literal in text:
            yield from (found.span() for found in shape.finditer(text) if not _inside_base64(text, *found.span()))
    if ".eyJ" in text:
        yield from (found.span() for found in WEB_TOKEN.finditer(text))
    if "PRIVATE KEY" in text:
        yield from _private_keys(text)
    for pattern, literal in ((URL_PASSWORD, "://"), (URL_PARAMETER, "?")):
        if literal in text:
            yield from (found.span("value") for found in pattern.finditer(text) if NO_EXAMPLE.fullmatch(found["value"]))


def _inside_base64(text: str, start: int, end: int) -> bool:
    """Whether a match is only a chance stretch of a long random string, such as an image."""
    before = _base64_run(text[max(start - SHORTEST_PAYLOAD, 0) : start][::-1])
    if not before:
        return False
    around = before + _base64_run(text[end : end + SHORTEST_PAYLOAD])
    mixed = around != around.lower() and around != around.upper()
    return (mixed and len(around) >= SHORTEST_PAYLOAD) or (len(before) > 4 and end - start > LONGEST_KEY)


def _base64_run(text: str) -> str:
    found = BASE64_RUN.match(text)
    return found[0] if found else ""


def _private_keys(text: str) -> Iterator[tuple[int, int]]:
    """From the first line to the last, or to where the key was cut off. Code that only names the first line is none."""
    for start in PRIVATE_KEY_START.finditer(text):
        line = FIRST_KEY_LINE.match(text, start.end())
        if line is None:
            continue
        while following := NEXT_KEY_LINE.match(text, line.end()):
            line = following
        last = PRIVATE_KEY_END.match(text, line.end()) or CUT_KEY_LINE.match(text, line.end()) or line
        yield start.start(), last.end()
