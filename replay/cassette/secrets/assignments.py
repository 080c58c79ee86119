"""Finds a random-looking value that is assigned to a secret's name: in a variable, a setting, an option or code."""

import re
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import NamedTuple

from replay.cassette.secrets.environment import ABOUT_A_SECRET, PATH, SURE_NAME, in_words, is_sample, looks_random

QUOTE = r"""\\{0,7}["'`]"""
SIGN = rf"""
    (?:{QUOTE}\]?)? [ \t]{{0,40}} (?: => | (?::[ \t]?[\w.]{{1,20}}[ \t]?)? = | := | : [ \t]? [|>]? -? (?:\r?\n|\\n)? )
  | {QUOTE} , (?=[ ]?{QUOTE})      # os.getenv("NAME", "value")
  | (?:{QUOTE})? ,? (?:\r?\n|\\n)? [ \t]{{0,40}} (?:{QUOTE})? value (?:{QUOTE})? [:=]  # name: NAME, value: ...
  | > | [ ]is:?[ ] | [ \t]
"""
OPENING = r"""[ \t]{0,40}+ (?:\w{0,20}\((?=["'])|[bru](?=["']))? (?P<quote>\\{0,7}["'`])?
    (?:(?:bearer|basic|token)[ ])? (?=[^\s"'`\\<=])"""
VALUE = re.compile(r"""[^\s"'`\\<\x00-\x1f]*""")
JUDGED = 200  # a longer value is judged by this many characters, and not searched for other assignments
# A pattern that starts with a literal is many times quicker than one with alternatives. These read lower-case bytes.
AFTER_A_NAME = [
    re.compile(rf"{word}(?P<rest>[\w-]{{0,24}}+)(?P<sign>{SIGN}){OPENING}".encode(), re.VERBOSE)
    for word in ("key", "token", "secret", "pass", "pwd", "auth", "credential")
]
LONGEST_NAME = 80
NAME_BACKWARDS = re.compile(r"[A-Za-z0-9_-]*")
CREDENTIAL_NAME = re.compile(
    r"(?:_AUTH|AUTHORIZATION|(?:ACCOUNT|APP|AUTH|CLIENT|CONSUMER|ENCRYPTION|LICEN[CS]E|MASTER|SERVICE|SIGNING|"
    r"SUBSCRIPTION)_?KEY(?:_DATA)?)_$"
)
NOT_THE_SECRET = re.compile(
    r"_(?:HASH|HASHED|DIGEST|SHA\d*|MD5|CHECKSUM|FINGERPRINT|COMMIT|PUBLIC|PUBLISHABLE|GPG)_|_(?:IDS?|ARN|REF|VERSION|AT)_$"
    r"|_(?:PAGE|NEXT|PAGINATION|CONTINUATION|CURSOR|SYNC|RESUME|IDEMPOTENCY|CLIENT|REQUEST|BOS|EOS|PAD|UNK)_TOKEN_$"
)
END_OF_BARE_VALUE = re.compile(r"[,;&)\]}>|]|\.{3}|…|\.?$")
END_OF_VARIABLE = re.compile(r"(?:[,;.)]|&&)?$|\.{3}|…")
PART_OF_MORE = re.compile(r"[(\[{]|[})]$|[&;,]\w+=")
FILLED_IN_LATER = re.compile(r"\$[({]|^\$[A-Za-z_]+$|\{[\w.]*\}|\{\{|%s|%\(|\[REDACTED|://|^(?:sha\d+[:-]|\$2[aby]\$)")
CODE = re.compile(r"[\w.]+[(\[].*|[A-Za-z_]\w{0,15}(?:(?:\.|::|->)[A-Za-z_]\w{0,15})+|[a-z\d]{1,11}(?:_[a-z\d]{1,11})+")
SHORTEST_PASSWORD = 8
SHORTEST_KEY = 12
LONGEST_VALUE = 20_000


class Assignment(NamedTuple):
    name: str
    start: int
    end: int


def assignments_in(text: str, short_secrets: Container[str] = ()) -> Iterator[Assignment]:
    """`short_secrets` are too short to look for everywhere, and count where they are assigned."""
    lowered = text.encode("ascii", "replace").lower()  # as long as the text, which `str.lower` need not be
    for pattern in AFTER_A_NAME:
        position = 0
        while found := pattern.search(lowered, position):
            position, start = found.end("rest"), found.end()
            name = _name_at(text, found.start(), position)
            if not (names_a_secret(name) and _assigns(text, name, position, found["sign"])):
                continue
            is_quoted, is_variable = found["quote"] is not None, name.isupper() and found["sign"] == b"="
            value = _value_at(text, start, start + JUDGED, is_quoted, is_variable)
            is_code = not is_quoted and CODE.fullmatch(value)
            if value in short_secrets or (not is_code and is_secret(name, value, is_variable)):
                position = start + len(value)
                if len(value) == JUDGED:
                    position += len(_value_at(text, position, position + LONGEST_VALUE, is_quoted, is_variable))
                yield Assignment(name, start, position)
            elif len(value) == JUDGED:
                position = start + JUDGED


def _assigns(text: str, name: str, name_end: int, sign: bytes) -> bool:
    before = text[max(name_end - len(name) - 10, 0) : name_end - len(name)]
    if sign.isspace():  # as in an option, a .netrc or a Dockerfile
        return before.endswith("--") or name.lower() == "password" or (name.isupper() and "_" in name)
    is_a_tests_verdict = name == "PASS" and sign.startswith(b":")
    return not is_a_tests_verdict and before != "[REDACTED:"


def _value_at(text: str, start: int, limit: int, is_quoted: bool, is_variable: bool) -> str:
    """With no quotes, a value ends at punctuation, unless it has the rest of a setting's line to itself."""
    found = VALUE.match(text, start, limit)
    value = found[0] if found else ""
    if is_quoted:
        return value
    end = start + len(value)
    fills_line = text[end : end + 1] in "\r\n" and not PART_OF_MORE.search(value)
    return (END_OF_VARIABLE if is_variable or fills_line else END_OF_BARE_VALUE).split(value, maxsplit=1)[0]


def _name_at(text: str, start: int, end: int) -> str:
    found = NAME_BACKWARDS.match(text[max(start - LONGEST_NAME, 0) : start][::-1])
    first = start - (found.end() if found else 0)
    is_after_escape = first < start and text[first - 1 : first] == "\\"
    return text[first + is_after_escape : end].lstrip("-")


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    """In code and data a bare `key` is mostly a look-up's, so only a variable such as GROQ_KEY counts."""
    words = in_words(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    if ABOUT_A_SECRET.search(words) or NOT_THE_SECRET.search(words):
        return False
    is_variable = name.isupper() and re.search(r"._KEY\d*_$", words)
    is_pwd = words == "_PWD_" and name != "PWD"
    return bool(SURE_NAME.search(words) or CREDENTIAL_NAME.search(words) or is_variable or is_pwd)


def is_secret(name: str, value: str, is_variable: bool = False) -> bool:
    """Whether a value that was given a secret's name is one, and no example, path or template."""
    is_password = "pass" in name.lower() or "pwd" in name.lower()
    if len(value) < (SHORTEST_PASSWORD if is_password else SHORTEST_KEY) or FILLED_IN_LATER.search(value):
        return False
    if looks_random(value):
        return not (PATH.fullmatch(value) and re.search(r"[._-]|^(?:/[a-z\d]+)+$", value))
    # A password that a person made up counts too, in the form that a `.env` file or `env` prints.
    has_both = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    return bool(is_variable and has_both and not is_sample(value) and not PATH.fullmatch(value))
