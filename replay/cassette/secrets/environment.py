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
    r"|(?:TOKEN|_PASS|_PAT|._PWD|_CREDENTIALS?|API_?KEYS|_AUTHORIZATION)\d*_$"
)
POSSIBLE_NAME = re.compile(r"(?:_KEY|TOKEN|_PASS|_PAT|._PWD|_AUTH)\d*_")
ABOUT_A_SECRET = re.compile(
    r"_(?:FILE|PATH|DIR|URL|URI|NAME|LIMIT|COUNT|BUDGET|TYPE|HELPER|CACHE|PREFIX|SUFFIX|SOURCE|HEADER|FIELD|ENDPOINT|"
    r"HOST|MODE|METHOD|PROVIDER|BACKEND|STORE|FORMAT|ALGORITHM|LENGTH|SIZE|TTL|TIMEOUT|EXPIRY|REGION|SOCK|VAR|COMMAND)_$"
    r"|_(?:STDIN|ENV|POLICY|REQUIRED)_$"
    r"|_(?:SORT|PARTITION|PRIMARY|FOREIGN|RANGE|CACHE|ROUTING|IDEMPOTENCY|PUBLIC)_KEY_$"
)
PLAIN_WORD = re.compile(r"[a-z_]{1,10}")
PATH = re.compile(r"(?:~|\.{0,2})/[\w.@/ -]+|[A-Za-z]:\\.+")
BASE64_KEY = re.compile(r"(?=.*\d)(?=.*[A-Z])[A-Za-z0-9+/]{20,}=*")  # which may start with a slash
CONNECTION_PASSWORD = re.compile(r"(?:^|[; ])(?:password|pwd|accountkey)=(?P<value>[^;\s]+)", re.IGNORECASE)

SAMPLE = re.compile(
    r"pass(?:word)?\d*|secret\d*|change[-_ ]?(?:me|this|it)|todo|<.*>|[x*.]+|(?:\w+-)+(?:x+|\.+)"
    r"|(?:.*[-_ ])?(?:your|example|placeholder|dummy|fake|here)(?:[-_ ].*)?",
    re.IGNORECASE,
)
PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
LONG_RUN = re.compile(r"[A-Za-z0-9]{16,}")
LONGEST_RANDOM_PIECES = 3.3  # on average. Those of a name are words, and those of a key have about two characters
NAMES_NO_KEY = re.compile(r"_(?:IDS?|UUID|HASH|SHA\d*|COMMIT|REV|REVISION|DIGEST|VERSION|MODEL|BUCKET|PUBLIC|TENANT)_")
KEY_BY_ITSELF = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[\w+/=-]*[A-Za-z0-9]{20}[\w+/=-]*")
KEY_IN_URL = re.compile(r"://(?P<value>[A-Za-z0-9_-]{20,200})@")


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
    for pattern in (URL_PARAMETER, CONNECTION_PASSWORD, KEY_IN_URL):
        parts += [found["value"] for found in pattern.finditer(value)]
    return [Secret.named(part, name, number) for number, part in enumerate(parts)]


def bare(credential: str) -> str:
    return re.sub(r"(?i)^(bearer|basic|token) +", "", credential.strip())


def worth_hiding(value: str) -> bool:
    return len(value) >= SHORTEST and not NO_SECRET.fullmatch(value)


def short_passwords(variables: Iterable[tuple[str, str]]) -> Iterator[Secret]:
    """Those that would be found by chance, if they were looked for everywhere."""
    for name, value in variables:
        is_password = re.search("PASSWORD|PASSWD|_PASS_$|._PWD_$", in_words(name)) and _holds_a_secret(name, value)
        if is_password and not worth_hiding(value) and (value.isdigit() or not NO_SECRET.fullmatch(value)):
            yield Secret.named(value, name)


def unnamed_keys(variables: Iterable[tuple[str, str]]) -> Iterator[Secret]:
    """A `.env` file is where keys are kept, so there a key counts under nearly any name."""
    for name, value in variables:
        words = in_words(name)
        is_key = len(value) < 1000 and KEY_BY_ITSELF.fullmatch(value) and not ABOUT_A_SECRET.search(words)
        if (
            (is_key or "_WEBHOOK_" in words)
            and looks_random(value.rpartition("/")[2])
            and not NAMES_NO_KEY.search(words)
        ):
            yield Secret.named(value, name)


def is_sample(value: str) -> bool:
    """Whether this is what a template has in the place of a secret."""
    return len(value) < 100 and SAMPLE.fullmatch(value) is not None and not LONG_RUN.search(value.replace("x", ""))


def looks_random(value: str) -> bool:
    if any(len(re.findall(r"[0-9]+", run)) > 2 for run in LONG_RUN.findall(value)):
        return True
    pieces = PIECE.findall(value)
    if len(pieces) < 4 or value.upper() == value.lower():
        return False
    average = sum(map(len, pieces)) / len(pieces)
    if any(map(str.isdigit, pieces)):
        return average <= LONGEST_RANDOM_PIECES
    return (
        len(pieces) > 6 and value != value.lower() and value != value.upper() and average <= LONGEST_RANDOM_PIECES - 0.5
    )


def in_words(name: str) -> str:
    return "_" + re.sub(r"[\W_]+", "_", name).upper().strip("_") + "_"


def _holds_a_secret(name: str, value: str) -> bool:
    words = in_words(name)
    if ABOUT_A_SECRET.search(words):
        return False
    is_path = PATH.fullmatch(value) and not BASE64_KEY.fullmatch(value)
    if SURE_NAME.search(words):
        return not is_path or "PASS" in words
    return bool(POSSIBLE_NAME.search(words)) and not is_path and not PLAIN_WORD.fullmatch(value)
