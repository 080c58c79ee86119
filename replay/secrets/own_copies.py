"""Looks for redacted values in the user's own files: those of the workspace, and those that a tool call named."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from replay.errors import InputError
from replay.model.entries import MAX_WORKSPACE_FILE_BYTES, File, Snapshot
from replay.model.run import Run, header_of
from replay.secrets.finding import assignments_in, shapes_in
from replay.secrets.placeholders import FORMAT_1, FORMS, OF_THE_RUN, OPENING, SHOWN, Digests, Secret, ShownPlaceholder
from replay.secrets.surroundings import CREDENTIAL_FILES, text_of

CONTEXT = 60  # the characters on each side of a placeholder by which its place is found
LONGEST_VALUE = 20_000
MOST_PLACES = 20
MOST_NAMED_FILES = 2_000
LARGEST_NAMED_FILE = 2**20
FILE_NAME = re.compile(r"[\w.~/@+-]{2,300}")


class OwnCopies:
    """Redacted values that the user's files hold. Each must match its digest, so a cassette cannot ask for others."""

    def __init__(self, run: Run, missing: Mapping[str, ShownPlaceholder], digests: Digests) -> None:
        self._run, self._digests = run, digests
        self._missing = {text: each for text, each in missing.items() if each.placeholder.digest}
        self._folders = _folders_of(run)
        self._by_digest: dict[str, str] = {}
        self._read: set[Path] = set()
        self._by_place: dict[str, dict[str, str]] = {}  # by file, and then by placeholder

    def values(self) -> dict[str, Secret]:
        if not self._missing:
            return {}
        self._look_in_workspace()
        if len(self._proven()) < len(self._missing):
            self._look_in_named_files()
        return self._proven()

    def with_values_by_place(self, run: Run) -> Run:
        """Fill the files of another user's cassette from the same places in this user's copies, and nothing else."""
        if not self._by_place:
            return run

        def filled(name: str, file: File | None) -> File | None:
            if file is None or name not in self._by_place:
                return file
            text = SHOWN.sub(lambda found: self._by_place[name].get(found[0], found[0]), _text(file))
            return file._replace(stored=text.encode("utf-8", "surrogateescape"))

        entries = tuple(
            entry._replace(files={name: filled(name, file) for name, file in entry.files.items()})
            if isinstance(entry, Snapshot)
            else entry
            for entry in run.entries
        )
        values = {Secret.named(value, "") for file in self._by_place.values() for value in file.values()}
        return replace(run, entries=entries, secrets=run.secrets | values)

    def _proven(self) -> dict[str, Secret]:
        return {
            text: Secret.named(value, each.placeholder.name, each.placeholder.part)
            for text, each in self._missing.items()
            if each.placeholder.form in FORMS
            and (value := self._by_digest.get(Digests.of_value(each.placeholder.digest)))
        }

    def _offer(self, value: str) -> None:
        for spelt in {value, unquote(value)}:
            self._by_digest[Digests.of_value(self._digests.of(spelt))] = spelt

    def _offer_all_in(self, path: Path, text: str) -> None:
        if path not in self._read:
            self._read.add(path)
            for start, end in (*shapes_in(text), *((each.start, each.end) for each in assignments_in(text))):
                self._offer(text[start:end])

    def _look_in_workspace(self) -> None:
        tried: set[tuple[str, str, str, str]] = set()
        for _, name, recorded in _redacted_files(self._run):
            for path in (folder / name for folder in self._folders):
                own = text_of(path, MAX_WORKSPACE_FILE_BYTES)
                self._offer_all_in(path, own)
                for shown, before, after in _places(recorded, self._missing):
                    placeholder = self._missing[shown].placeholder
                    is_proven = Digests.of_value(placeholder.digest) in self._by_digest
                    if is_proven or (str(path), shown, before, after) in tried:
                        continue
                    tried.add((str(path), shown, before, after))
                    values = set(_between(own, before, after))
                    on_its_line = _between(own, _last_line(before), _first_line(after))
                    for value in (*values, *on_its_line):
                        self._offer(value)
                    fitting = [value for value in values if len(value.split()) == placeholder.words]
                    if len(fitting) == 1 and not self._digests.is_ours(placeholder.digest) and _is_project_file(path):
                        self._by_place.setdefault(name, {}).setdefault(shown, fitting[0])

    def _look_in_named_files(self) -> None:
        calls = [call for call in self._run.calls if OPENING in (call.result or "")]
        texts = [*(call.signature for call in calls), *(call.result or "" for call in calls)]
        names = dict.fromkeys(name for text in texts for name in FILE_NAME.findall(text) if "." in name or "/" in name)
        names = dict.fromkeys(name for call in calls for name in FILE_NAME.findall(call.signature)) | names
        for name in islice(names, MOST_NAMED_FILES):
            for folder in self._folders:
                path = Path.home() / name[2:] if name.startswith("~/") else folder / name
                self._offer_all_in(path, text_of(path, LARGEST_NAMED_FILE))


def require_whole_files(run: Run, before_turn: int | None = None) -> None:
    """Raise if a restored run still has a placeholder in a file, which would change what a tool or a check finds."""
    lost = {
        str(each)
        for each in run.secrets
        if isinstance(each, ShownPlaceholder) and each.placeholder.name not in (FORMAT_1, OF_THE_RUN)
    }
    for turn, name, text in _redacted_files(run) if lost else ():
        if before_turn is not None and turn >= before_turn:
            return
        if shown := next((each for each in SHOWN.findall(text) if each in lost), None):
            raise InputError(
                f"{run.source}: a value in {name} was redacted as {shown}, and your own copy of that file "
                f"({_folders_of(run)[0] / name}) does not hold it. Put the file back as it was recorded, "
                "or put the value in an environment variable"
            )


def _is_project_file(path: Path) -> bool:
    """A stranger's cassette must not draw on the user's credentials, or on files outside the project."""
    from pathspec import GitIgnoreSpec

    real, here = path.resolve(), Path.cwd()
    credentials = GitIgnoreSpec.from_lines(CREDENTIAL_FILES.split())
    return real.is_relative_to(here) and not credentials.match_file(str(real.relative_to(here)).lower())


def _folders_of(run: Run) -> list[Path]:
    """Where the workspace was, and where it would be in a project that has moved."""
    here = Path.cwd()
    recorded = Path(header_of(run).workspace or here)
    return [folder for folder in dict.fromkeys((recorded, here, here / recorded.name)) if folder.is_dir()]


def _redacted_files(run: Run) -> Iterator[tuple[int, str, str]]:
    for snapshot in run.all(Snapshot):
        for name, file in snapshot.files.items():
            if file and OPENING.encode() in file.content:
                yield snapshot.turn, name, _text(file)


def _text(file: File) -> str:
    return file.content.decode("utf-8", "surrogateescape")


def _places(text: str, placeholders: Mapping[str, ShownPlaceholder]) -> Iterator[tuple[str, str, str]]:
    """Each placeholder, with the plain text on both sides of it. A line break stands for either end of the file."""
    plain = SHOWN.split(f"\n{text}\n")
    for at, shown in enumerate(SHOWN.findall(text)):
        if shown in placeholders:
            yield shown, plain[at][-CONTEXT:], plain[at + 1][:CONTEXT]


def _last_line(text: str) -> str:
    return text[max(text.rfind("\n"), 0) :]


def _first_line(text: str) -> str:
    return "".join(text.partition("\n")[:2])


def _between(text: str, before: str, after: str) -> Iterator[str]:
    text, start = f"\n{text}\n", 0
    for _ in range(MOST_PLACES if before and after else 0):
        if (found := text.find(before, start)) < 0:
            return
        start = found + len(before)
        if (end := text.find(after, start + 1, start + LONGEST_VALUE)) >= 0:
            yield text[start:end]
