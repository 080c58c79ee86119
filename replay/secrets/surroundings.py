"""Where secrets are learned before a run: the environment, the command line and the project's `.env` files."""

import io
import os
import re
import shlex
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice, pairwise
from pathlib import Path

from replay.model.patterns import lazy_regex

Variable = tuple[str, str]

# Patterns as in a .gitignore, for names in lower case.
CREDENTIAL_FILES = """
    .env .env.* .env-* .env_* *.env .envrc .flaskenv .dev.vars .secrets .secrets.* .vault-token .vault_pass*
    .npmrc .yarnrc.yml .pypirc .netrc _netrc .pgpass .my.cnf .htpasswd .git-credentials .dockercfg .s3cfg .boto
    .ssh .gnupg .aws .azure .kube kubeconfig *.kubeconfig **/.docker/config.json **/.config/gcloud **/.config/gh
    secrets.toml secrets.json secrets.yaml secrets.yml secrets.ini secrets.properties secrets.*.toml *.secrets.toml
    credentials.json .credentials.json credentials.toml credentials.yaml credentials.yml credentials.ini
    client_secret*.json service[-_]account*.json serviceaccount*.json *-firebase-adminsdk-*.json
    application_default_credentials.json token.pickle master.key /auth.json /token.json .composer
    **/.codex/auth.json
    *.tfvars *.tfvars.json *.tfstate *.tfstate.* .terraformrc credentials.tfrc.json
    id_rsa id_dsa id_ecdsa id_ed25519 *.p12 *.pfx *.jks *.keystore *.ppk *.kdbx
"""
ENV_FILE = lazy_regex(r"\.env(?:rc|[._-].+)?|.+\.env|\.flaskenv|\.dev\.vars", re.IGNORECASE)
SAMPLE_FILE = lazy_regex(r"(?:^|[._-])(?:example|sample|template|tmpl|tpl|dist|schema)s?(?:$|[._-])", re.IGNORECASE)
NOT_THE_PROJECT = lazy_regex(r"\.(?!devcontainer|config$|docker).*|node_modules|venv|site-packages|__pycache__")
MOST_NAMES_LISTED = 5_000  # in one folder
MOST_FOLDERS_BELOW = 300
DEEPEST_BELOW = 4
LARGEST_ENV_FILE = 2**20
COMMENTED_OUT = lazy_regex(r"^[ \t]*#+[ \t]*(?=(?:export )?\w+=)", re.MULTILINE)

SETTING = lazy_regex(r"-{0,2}(?P<name>[A-Za-z_][\w.-]*)(?:=|: +)(?P<value>.+)", re.DOTALL)
SWITCH = lazy_regex(r"--(?:no|ask|use|show|with|skip|prompt|require)-")
REFERENCE = lazy_regex(r"\$(?:[({].*|[A-Z_][A-Z0-9_]*)?", re.DOTALL)
DEEPEST_SHELL = 4


class Command:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = words


_command = Command(())


def note_command(words: Sequence[str]) -> None:
    """Take the arguments of a `replay` command, which hold the agent's command and the check."""
    global _command
    _command = Command(tuple(words))


def current_command() -> Command:
    return _command


def command_line() -> list[str]:
    """The arguments of this `replay` command, or under the Python API those of the agent's own process."""
    return list(_command.words or sys.argv)


def command_variables(words: Sequence[str]) -> Iterator[Variable]:
    """Every value that a command gives a name to. Any other word is named COMMAND, since a URL may hold a password."""
    for command in _commands_in(words):
        for before, word in pairwise(["", *command]):
            yield from (each for each in _named(before, word, command) if not REFERENCE.fullmatch(each[1]))


def _named(before: str, word: str, command: Sequence[str]) -> Iterator[Variable]:
    yield "COMMAND", word
    is_argument = not word.startswith("-") and not os.path.exists(word)  # noqa: PTH110, as a word may be no path
    if before.startswith("-") and "=" not in before and is_argument and not SWITCH.match(before):
        yield _as_variable(before), word
    if before in ("-u", "--user") and ":" in word:
        yield "PASSWORD", word.partition(":")[2]
    if word.startswith("-p") and any(each.startswith(("mysql", "mariadb")) for each in command):
        yield "PASSWORD", word[2:]
    if (before, "sshpass" in command) == ("-p", True) or (before, "redis-cli" in command) == ("-a", True):
        yield "PASSWORD", word
    for _ in range(2):  # as in --env=NAME=value
        if (setting := SETTING.fullmatch(word)) is None:
            break
        word = setting["value"]
        if not (before in ("-c", "--check") and " " in word):  # that is a script, whose words come one by one
            yield _as_variable(setting["name"]), word


def _as_variable(option: str) -> str:
    return re.sub(r"\W", "_", option.lstrip("-")).upper()


def _commands_in(words: Sequence[str], depth: int = 0) -> Iterator[Sequence[str]]:
    """A command, and those inside its words, as `sh -c` and `--check` take them."""
    yield words
    for word in words if depth < DEEPEST_SHELL else ():
        if re.search(r"\s", word):
            lexer = shlex.shlex(word.removeprefix("--check="), posix=True, punctuation_chars=True)
            lexer.whitespace_split, lexer.commenters = True, ""
            inner: list[str] = []
            with suppress(ValueError):  # a quote is left open, as in prose
                inner.extend(lexer)
            yield from _commands_in(inner, depth + 1)


def env_file_variables(words: Sequence[str]) -> Iterator[Variable]:
    """What the `.env` files hold that this command, or a tool that it runs, may read. A comment may hold a secret."""
    for text in _env_texts(words):
        yield from _variables_in(COMMENTED_OUT.sub("", text))


def settings_in_env_files(words: Sequence[str]) -> Iterator[Variable]:
    """The same without comments: what an agent gets if it loads those files."""
    for text in _env_texts(words):
        yield from _variables_in(text)


_texts_read: ContextVar[dict[tuple[str, ...], list[str]] | None] = ContextVar("texts_read", default=None)


@contextmanager
def env_files_read_once() -> Iterator[None]:
    """Several parts of a run's start need the `.env` files, and each search lists hundreds of folders."""
    token = _texts_read.set({})
    try:
        yield
    finally:
        _texts_read.reset(token)


def _env_texts(words: Sequence[str]) -> list[str]:
    read = _texts_read.get()
    if read is None:
        return list(_read_env_texts(words))
    if tuple(words) not in read:
        read[tuple(words)] = list(_read_env_texts(words))
    return read[tuple(words)]


def _read_env_texts(words: Sequence[str]) -> Iterator[str]:
    for path in dict.fromkeys(_env_files(words)):
        if not SAMPLE_FILE.search(path.name) and (text := text_of(path, LARGEST_ENV_FILE)):
            yield text.removeprefix("\ufeff")


def text_of(path: Path, most_bytes: int) -> str:
    """A file's text. Empty if it is no plain file, is too large or cannot be read."""
    with suppress(OSError, ValueError):
        if path.is_file() and 0 < path.stat().st_size <= most_bytes:
            return path.read_bytes().decode("utf-8", "surrogateescape")
    return ""


def _variables_in(text: str) -> Iterator[Variable]:
    # The parser, unlike `dotenv_values`, keeps a value that a later line overrides, and logs nothing.
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    so_far = dict(os.environ)
    for binding in parse_stream(io.StringIO(text, newline=None)):
        if binding.key and binding.value:
            value = "".join(atom.resolve(so_far) for atom in parse_variables(binding.value))
            so_far[binding.key] = value[: LARGEST_ENV_FILE // 16]
            if not REFERENCE.fullmatch(value):
                yield binding.key, so_far[binding.key]


def _env_files(words: Sequence[str]) -> Iterator[Path]:
    """python-dotenv looks upwards from the working folder or from the script's. A tool may look downwards too."""
    try:
        here = Path.cwd()
    except OSError:
        return
    named = []
    for command in _commands_in(words):
        for before, word in pairwise(["", *command]):
            if os.path.exists(path := here / word.rpartition("=")[2]):  # noqa: PTH110
                named.append(path.resolve())
                if "env-file" in before + word or "env_file" in before + word or ENV_FILE.fullmatch(path.name):
                    yield path
    yield from _below([here, *(path for path in named if path.is_dir())])
    for folder in dict.fromkeys(parent for path in (here, *named) for parent in path.parents):
        yield from (folder / name for name in _env_names_in(folder))


def _below(tops: Iterable[Path]) -> Iterator[Path]:
    """The folders under this one. The nearest come first, so that a huge tree costs little."""
    waiting = deque((str(top), 0) for top in dict.fromkeys(tops))
    for _ in range(MOST_FOLDERS_BELOW):
        if not waiting:
            return
        folder, depth = waiting.popleft()
        entries = _listed(folder)
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                if _is_env_name(entry.name):
                    yield Path(entry)
            elif depth < DEEPEST_BELOW and not NOT_THE_PROJECT.fullmatch(entry.name):
                waiting.append((entry.path, depth + 1))
        if not 0 < len(entries) < MOST_NAMES_LISTED:  # the listing was refused or cut short
            yield Path(folder, ".env")


def _is_env_name(name: str) -> bool:
    return ("v" in name or "V" in name) and bool(ENV_FILE.fullmatch(name))  # the first test is far quicker


def _env_names_in(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(each.name for each in islice(entries, MOST_NAMES_LISTED) if _is_env_name(each.name))
    except OSError:
        return []


def _listed(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(islice(entries, MOST_NAMES_LISTED), key=lambda entry: entry.name)
    except OSError:
        return []
