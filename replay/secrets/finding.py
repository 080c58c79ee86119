"""Finds secrets: by the name that they are assigned to, and by their look alone."""

import re
from collections.abc import Container, Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from replay.apis.http import PARAMETER_NAMES
from replay.model.patterns import lazy_regex
from replay.secrets.placeholders import Secret

# By look alone: well-known keys, private keys, and passwords in URLs.


def _at_word_start(prefix: str) -> str:
    """The prefix where no letter or digit stands before it, unless that ends an escape: a colour, `\\n` or `%20`."""
    escapes = (r"[\d\[][mK]", r"\(B", r"\\[nrtbf]", r"\\u[0-9a-fA-F]{4}", "%[0-9a-fA-F]{2}")
    after_escape = "|".join(f"(?<={escape}{prefix})" for escape in escapes)
    return f"{prefix}(?:(?<![A-Za-z0-9]{prefix})|{after_escape})"


# Each shape comes with a literal that it holds, which is much quicker to look for.
KEYS = [
    (literal, lazy_regex(shape))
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
WEB_TOKEN = lazy_regex(r"eyJ[\w-]{10,2000}+\.eyJ[\w-]{10,}+\.[\w-]{10,}")
URL_PASSWORD = lazy_regex(r"://(?P<user>[^\s/:@]{0,200}+):(?!\d+[?#])(?P<value>[^\s/\"]{1,500})@")
URL_PARAMETER = lazy_regex(rf"[?&](?:{PARAMETER_NAMES})=(?P<value>[\w.~%+/=-]+)", re.IGNORECASE)
# Source code and manuals are full of URLs such as postgres://user:password@host and ?key=${KEY}.
NO_EXAMPLE = lazy_regex(r"(?=.*\d)(?=.*[A-Za-z])[^${<*][^{<]{7,}")

PRIVATE_KEY_START = lazy_regex(r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
PRIVATE_KEY_END = lazy_regex(r"(?:(?!-----BEGIN).){0,600}?-----END [A-Z0-9 ]{0,40}-----", re.DOTALL)
# Before the first line of a key come its headers, and before each line whatever a tool put there.
FIRST_KEY_LINE = lazy_regex(r"(?:(?!-----[BE]).){0,1000}?(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{24,}+=*", re.DOTALL)
NEXT_KEY_LINE = lazy_regex(r"(?:(?!-----[BE]).){0,300}?(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{24,}+=*", re.DOTALL)
CUT_KEY_LINE = lazy_regex(r"(?:\r?\n|\\n)[^\n\"]{0,200}?[A-Za-z0-9+/]{4,23}=*(?=\s*\Z|\.\.\.|…)")

BASE64_RUN = lazy_regex(r"[A-Za-z0-9+/_-]*")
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


# In variables: which of them hold a secret, and which part of each is secret.

SHORTEST = 6
NO_SECRET = lazy_regex(r"\d{1,7}|true|false|none|null|enabled|disabled|default", re.IGNORECASE)

# These match a name in capitals, with "_" between its words and at both ends.
SURE_NAME = lazy_regex(
    r"(?:(?:API|ACCESS|SECRET|PRIVATE)_?KEY|SECRET|PASSWORD|PASSWD|PASSPHRASE)\d*_"
    r"|(?:TOKEN|_PASS|_PAT|._PWD?|_CREDS?|_CREDENTIALS?|API_?KEYS|_AUTHORIZATION)\d*_$"
    r"|(?:DB|PG|SQL|ROOT|ADMIN|USER|MAIL|SMTP|FTP|SSH|KEY|STORE)(?:PASS|PWD?)\d*_$"
)
POSSIBLE_NAME = lazy_regex(r"(?:_KEY|TOKEN|_PASS|_PAT|._PWD|_AUTH)\d*_")
ABOUT_A_SECRET = lazy_regex(
    r"_(?:FILE|PATH|DIR|URL|URI|NAME|LIMIT|COUNT|BUDGET|TYPE|HELPER|CACHE|PREFIX|SUFFIX|SOURCE|HEADER|FIELD|ENDPOINT|"
    r"HOST|MODE|METHOD|PROVIDER|BACKEND|STORE|FORMAT|ALGORITHM|LENGTH|SIZE|TTL|TIMEOUT|EXPIRY|REGION|SOCK|VAR|COMMAND)_$"
    r"|_(?:STDIN|ENV|POLICY|REQUIRED)_$"
    r"|_(?:SORT|PARTITION|PRIMARY|FOREIGN|RANGE|CACHE|ROUTING|IDEMPOTENCY|PUBLIC)_KEY_$"
)
PLAIN_WORD = lazy_regex(r"[a-z_]{1,10}")
PATH = lazy_regex(r"(?:~|\.{0,2})/[\w.@/ -]+|[A-Za-z]:\\.+")
BASE64_KEY = lazy_regex(r"(?=.*\d)(?=.*[A-Z])[A-Za-z0-9+/]{20,}=*")  # which may start with a slash
CONNECTION_PASSWORD = lazy_regex(r"(?:^|[; ])(?:password|pwd|accountkey)=(?P<value>[^;\s]+)", re.IGNORECASE)

SAMPLE = lazy_regex(
    r"pass(?:word)?\d*|secret\d*|change[-_ ]?(?:me|this|it)|todo|<.*>|[x*.]+|(?:\w+-)+(?:x+|\.+)"
    r"|postgres(?:ql)?|mysql|mariadb|mongo(?:db)?|rabbitmq|minio(?:admin)?"
    r"|airflow|docker|localhost|test(?:ing)?|develop(?:ment)?"
    r"|(?:.*[-_ ])?(?:your|example|placeholder|dummy|fake|here)(?:[-_ ].*)?",
    re.IGNORECASE,
)
PIECE = lazy_regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
LONG_RUN = lazy_regex(r"[A-Za-z0-9]{16,}")
LONGEST_RANDOM_PIECES = 3.3  # on average. Those of a name are words, and those of a key have about two characters
NAMES_NO_KEY = lazy_regex(r"_(?:IDS?|UUID|HASH|SHA\d*|COMMIT|REV|REVISION|DIGEST|VERSION|MODEL|BUCKET|PUBLIC|TENANT)_")
KEY_BY_ITSELF = lazy_regex(r"(?=.*[a-z])(?=.*[A-Z])[\w+/=-]*[A-Za-z0-9]{20}[\w+/=-]*")
KEY_IN_URL = lazy_regex(r"://(?P<value>[A-Za-z0-9_-]{20,200})@")


def secrets_in(given: Iterable[tuple[str, str]]) -> Iterator[Secret]:
    """Whole values come first, so that a password is named for its own variable and not for a URL that holds it."""
    # pytest puts a test's parameters in this one, and they are no more secret than its source.
    variables = [item for item in given if item[0] != "PYTEST_CURRENT_TEST"]
    found = [_whole_and_inner_secrets(name, value) for name, value in variables]
    return iter([*(each for whole, _ in found for each in whole), *(each for _, inner in found for each in inner)])


@lru_cache(maxsize=1024)
def _whole_and_inner_secrets(name: str, value: str) -> tuple[list[Secret], list[Secret]]:
    """Each test of a suite has much the same environment."""
    whole, *inner = parts_of(name, value)
    is_secret = _holds_a_secret(name, value) and worth_hiding(whole)
    return [whole] if is_secret else [], list(filter(worth_hiding, inner))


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
        is_password = re.search("PASSWORD|PASSWD|PASS_$|.PWD?_$", in_words(name)) and _holds_a_secret(name, value)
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
    """Whether this is what a template, or a set-up for development, has in the place of a secret."""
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


@lru_cache(maxsize=1024)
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


# In any text: a random-looking value that is assigned to a secret's name, in a setting, an option or code.

QUOTE = r"""\\{0,7}["'`]"""
SIGN = rf"""
    (?:{QUOTE}\]?)? [ \t]{{0,40}} (?: => | (?::[ \t]?[\w.]{{1,20}}[ \t]?)? = | := | : [ \t]? [|>]? -? (?:\r?\n|\\n)? )
  | {QUOTE} , (?=[ ]?{QUOTE})      # os.getenv("NAME", "value")
  | (?:{QUOTE})? ,? (?:\r?\n|\\n)? [ \t]{{0,40}} (?:{QUOTE})? value (?:{QUOTE})? [:=]  # name: NAME, value: ...
  | > | [ ]is:?[ ] | [ \t]
"""
OPENING = r"""[ \t]{0,40}+ (?:\w{0,20}\((?=["'])|[bru](?=["']))? (?P<quote>\\{0,7}["'`])?
    (?:(?:bearer|basic|token)[ ])? (?=[^\s"'`\\<=])"""
VALUE = lazy_regex(r"""[^\s"'`\\<\x00-\x1f]*""")
JUDGED = 200  # a longer value is judged by this many characters, and not searched for other assignments
NAME_PARTS = ("key", "token", "secret", "pass", "pw", "auth", "cred")
LONGEST_NAME = 80
NAME_BACKWARDS = lazy_regex(r"[A-Za-z0-9_-]*")
CREDENTIAL_NAME = lazy_regex(
    r"(?:_AUTH|AUTHORIZATION|(?:ACCOUNT|APP|AUTH|CLIENT|CONSUMER|ENCRYPTION|LICEN[CS]E|MASTER|SERVICE|SIGNING|"
    r"SUBSCRIPTION)_?KEY(?:_DATA)?)_$"
)
NOT_THE_SECRET = lazy_regex(
    r"_(?:HASH|HASHED|DIGEST|SHA\d*|MD5|CHECKSUM|FINGERPRINT|COMMIT|PUBLIC|PUBLISHABLE|GPG)_|_(?:IDS?|ARN|REF|VERSION|AT)_$"
    r"|_(?:PAGE|NEXT|PAGINATION|CONTINUATION|CURSOR|SYNC|RESUME|IDEMPOTENCY|CLIENT|REQUEST|BOS|EOS|PAD|UNK)_TOKEN_$"
)
END_OF_BARE_VALUE = lazy_regex(r"[,;&)\]}>|]|\.{3}|…|\.?$")
END_OF_VARIABLE = lazy_regex(r"(?:[,;.)]|&&)?$|\.{3}|…")
PART_OF_MORE = lazy_regex(r"[(\[{]|[})]$|[&;,]\w+=")
FILLED_IN_LATER = lazy_regex(r"\$[({]|^\$[A-Za-z_]+$|\{[\w.]*\}|\{\{|%s|%\(|\[REDACTED|://|^(?:sha\d+[:-]|\$2[aby]\$)")
CODE = lazy_regex(r"[\w.]+[(\[].*|[A-Za-z_]\w{0,15}(?:(?:\.|::|->)[A-Za-z_]\w{0,15})+|[a-z\d]{1,11}(?:_[a-z\d]{1,11})+")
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
    for pattern in (_after_a_name(part) for part in NAME_PARTS if part.encode() in lowered):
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


@cache
def _after_a_name(part: str) -> re.Pattern[bytes]:
    """The pattern for an assignment to a name with this part, in lower-case bytes.

    A pattern that starts with a literal is many times quicker than one with alternatives.
    """
    return re.compile(rf"{part}(?P<rest>[\w-]{{0,24}}+)(?P<sign>{SIGN}){OPENING}".encode(), re.VERBOSE)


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
    is_password = "pass" in name.lower() or "pw" in name.lower()
    if len(value) < (SHORTEST_PASSWORD if is_password else SHORTEST_KEY) or FILLED_IN_LATER.search(value):
        return False
    if looks_random(value):
        return not (PATH.fullmatch(value) and re.search(r"[._-]|^(?:/[a-z\d]+)+$", value))
    # A password that a person made up counts too, in the form that a `.env` file or `env` prints.
    has_both = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    return bool(is_variable and has_both and not is_sample(value) and not PATH.fullmatch(value))
