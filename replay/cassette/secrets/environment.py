"""Tells which environment variables hold secrets, and which part of each is secret."""

import re
from collections.abc import Iterable, Iterator

from replay.cassette.secrets.placeholders import Secret
from replay.cassette.secrets.shapes import URL_PARAMETER, URL_PASSWORD

SHORTEST = 6
NO_SECRET = re.compile(r"\d{1,7}|true|false|none|null|enabled|disabled|default", re.IGNORECASE)

# These match a name in capitals, with "_" between its words and at both ends.
SURE_NAME = re.compile(
    r"(?:(?:API|ACCESS|SECRET|PRIVATE)_?KEY|SECRET|PASSWORD|PASSWD|PASSPHRASE)\d*_"
    r"|(?:TOKEN|_PASS|_PAT|._PWD|_CREDENTIALS?|API_?KEYS)\d*_$"
)
POSSIBLE_NAME = re.compile(r"(?:_KEY|TOKEN|_PASS|_PAT|._PWD|_AUTH)\d*_")
ABOUT_A_SECRET = re.compile(
    r"_(?:FILE|PATH|DIR|URL|URI|NAME|LIMIT|COUNT|BUDGET|TYPE|HELPER|CACHE|PREFIX|SUFFIX|SOURCE|HEADER|FIELD|ENDPOINT|"
    r"HOST|MODE|METHOD|PROVIDER|BACKEND|STORE|FORMAT|ALGORITHM|LENGTH|SIZE|TTL|TIMEOUT|EXPIRY|REGION|SOCK|VAR|COMMAND)_$"
    r"|_(?:SORT|PARTITION|PRIMARY|FOREIGN|RANGE|CACHE|ROUTING|IDEMPOTENCY|PUBLIC)_KEY_$"
)
PLAIN_WORD = re.compile(r"[a-z_]{1,10}")
PATH = re.compile(r"(?:~|\.{0,2})/[\w.@/ -]+|[A-Za-z]:\\.+")
BASE64_KEY = re.compile(r"(?=.*\d)(?=.*[A-Z])[A-Za-z0-9+/]{20,}=*")  # which may start with a slash
CONNECTION_PASSWORD = re.compile(r"(?:^|[; ])(?:password|pwd|accountkey)=(?P<value>[^;\s]+)", re.IGNORECASE)


def secrets_in(given: Iterable[tuple[str, str]]) -> Iterator[Secret]:
    """Whole values come first, so that a password is named for its own variable and not for a URL that holds it."""
    # pytest puts a test's parameters in this one, and they are no more secret than its source.
    variables = [item for item in given if item[0] != "PYTEST_CURRENT_TEST"]
    wholes = [parts_of(name, value)[0] for name, value in variables if _holds_a_secret(name, value)]
    inner = [part for name, value in variables for part in parts_of(name, value)[1:]]
    return filter(worth_hiding, [*wholes, *inner])


def parts_of(name: str, value: str) -> list[Secret]:
    """A variable's whole value, and then each password inside it."""
    parts = [bare(value)]
    for found in URL_PASSWORD.finditer(value):
        # A password that is too short to look for is found by what stands around it.
        parts.append(found["value"] if worth_hiding(found["value"]) else found[0])
    for pattern in (URL_PARAMETER, CONNECTION_PASSWORD):
        parts += [found["value"] for found in pattern.finditer(value)]
    return [Secret.named(part, name, number) for number, part in enumerate(parts)]


def bare(credential: str) -> str:
    return re.sub(r"(?i)^(bearer|basic|token) +", "", credential.strip())


def worth_hiding(value: str) -> bool:
    return len(value) >= SHORTEST and not NO_SECRET.fullmatch(value)


def _holds_a_secret(name: str, value: str) -> bool:
    words = "_" + re.sub(r"[\W_]+", "_", name).upper().strip("_") + "_"
    if ABOUT_A_SECRET.search(words):
        return False
    is_path = PATH.fullmatch(value) and not BASE64_KEY.fullmatch(value)
    if SURE_NAME.search(words):
        return not is_path or "PASS" in words
    return bool(POSSIBLE_NAME.search(words)) and not is_path and not PLAIN_WORD.fullmatch(value)
