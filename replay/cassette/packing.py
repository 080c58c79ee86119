"""Keeps a cassette small: a long text is stored once, and a large file as a change to its last version."""

import base64
import binascii
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from replay.model.entries import MAX_WORKSPACE_BYTES, File, Snapshot
from replay.model.file_versions import Delta, Stored, Versions
from replay.model.patterns import lazy_regex
from replay.secrets.roles import LINE_DEPTH
from replay.values import TOO_DEEP, Json, Object, TooDeepError

if TYPE_CHECKING:  # writing a cassette does not load msgspec
    from replay.cassette.schema import StoredFile

SAME = "$same"
SHORTEST_SHARED = 48
NESTED = (dict, list, tuple)
LOOKALIKE = lazy_regex(r"\$+same")
FILE_BYTES_A_LINE = 8 * 2**20
MOST_UNPACKED_BYTES = 2 * MAX_WORKSPACE_BYTES  # with room for placeholders, which may be longer than their secrets
NO_LONG_ESCAPE = b"\b\t\n\f\r" + bytes(range(0x20, 0x100))
NO_ESCAPE = NO_LONG_ESCAPE.translate(None, b'\b\t\n\f\r"\\')


class Packer:
    """Stores each long text once. A repeat becomes {"$same": "12/text"}: a line's number, then a JSON Pointer."""

    def __init__(self) -> None:
        self._places: dict[str, str] = {}
        self._names: dict[str, tuple[str, str]] = {}

    def pack(self, value: Json, place: str, depth: int = 0) -> Json:
        if isinstance(value, str):
            if len(value) >= SHORTEST_SHARED and self._places.setdefault(value, place) is not place:
                return {SAME: self._places[value]}
            return value
        if depth > LINE_DEPTH:
            raise TooDeepError(TOO_DEEP)
        if isinstance(value, dict):
            packed = {}
            for name, item in value.items():
                written, step = self._names.get(name) or self._name(name)
                plain = len(item) < SHORTEST_SHARED if isinstance(item, str) else not isinstance(item, NESTED)
                packed[written] = item if plain else self.pack(item, f"{place}/{step}", depth + 1)
            return packed
        if isinstance(value, list | tuple):
            return [self.pack(item, f"{place}/{index}", depth + 1) for index, item in enumerate(value)]
        return value

    def _name(self, name: str) -> tuple[str, str]:
        written = f"${name}" if LOOKALIKE.fullmatch(name) else name
        self._names[name] = written, written.replace("~", "~0").replace("/", "~1")
        return self._names[name]


class Unpacker:
    """Puts each text in the place of the pointers to it."""

    def __init__(self) -> None:
        self._lines: dict[str, Object] = {}

    def unpack(self, number: int, line: Object, has_pointers: bool) -> Object:
        self._lines[str(number)] = line
        unpacked: Object = self._unpack(line) if has_pointers else line
        return unpacked

    def _unpack(self, value: Object | list[Json]) -> Json:
        if isinstance(value, list):
            return [self._unpack(item) if type(item) in NESTED else item for item in value]
        if SAME in value:
            return self._follow(value[SAME])
        unpacked = {}
        for name, item in value.items():
            is_escaped = "$$" in name and LOOKALIKE.fullmatch(name)
            unpacked[name[1:] if is_escaped else name] = self._unpack(item) if type(item) in NESTED else item
        return unpacked

    def _follow(self, pointer: str) -> str:
        found: Json = self._lines
        try:
            for step in pointer.split("/"):
                found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            found = None
        if not isinstance(found, str):
            raise ValueError(f"it refers to a text at {pointer!r:.80}, and there is none")
        return found


# A snapshot's files on its line: as text, as base64, or as a delta from the version before.
#
# Files are packed after secrets are taken out, and unpacked before they are put back, so redaction sees whole files.


def in_parts(snapshot: Snapshot) -> Iterator[Snapshot]:
    """The same changes, in snapshots that each fit on a line. The first has the folders and the deleted files."""
    part = snapshot._replace(files={name: None for name, file in snapshot.files.items() if file is None}, git=None)
    size = 0
    for name, file in snapshot.files.items():
        if file is None:
            continue
        if size and size + file.size > FILE_BYTES_A_LINE:
            yield part._replace(more=True)
            part, size = Snapshot(snapshot.turn, {}), 0
        part.files[name] = file
        size += file.size + len(name)
    yield part._replace(git=snapshot.git)  # which goes with all of the files


class FilePacker:
    def __init__(self) -> None:
        self._versions = Versions()

    def pack(self, record: Object) -> Object:
        if record["kind"] != "snapshot":
            return record
        return record | {"files": {name: self._file(name, file) for name, file in record["files"].items()}}

    def _file(self, name: str, file: File | None) -> Object | None:
        if file is None:
            self._versions.remove(name)
            return None
        stored = self._versions.add(name, file.stored)
        written: Object = {"delta": _base64(stored.frame)} if isinstance(stored, Delta) else _whole(stored)
        return written | {"executable": True} if file.executable else written


def _whole(content: bytes) -> Object:
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return {"base64": _base64(content)}
    # A file of zeros is UTF-8 too, and would take six times its size.
    escapes = content.translate(None, NO_ESCAPE)
    growth = len(escapes) + 4 * len(escapes.translate(None, NO_LONG_ESCAPE))
    return {"text": text} if growth <= max(len(content) // 3, 1000) else {"base64": _base64(content)}


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


class FileUnpacker:
    """Reads each version of each file, in order. `look_at` gets the content of each."""

    def __init__(self, look_at: Callable[[bytes], None]) -> None:
        self._look_at = look_at
        self._versions = Versions()
        self._wholes: dict[tuple[str, str], bytes] = {}  # what a cassette holds once is in memory once

    def unpack(self, name: str, written: "StoredFile | None") -> File | None:
        if written is None:
            self._versions.remove(name)
            return None
        stored = self._whole(name, written) if written.delta is None else self._delta(name, written.delta)
        if self._versions.size > MOST_UNPACKED_BYTES:
            raise ValueError(f"its files are far over the limit of {MAX_WORKSPACE_BYTES >> 20} MB for a workspace")
        return File(stored, written.executable)

    def _delta(self, name: str, frame: str) -> Stored:
        try:
            delta = self._versions.add_frame(name, base64.b64decode(frame, validate=True))
        except ValueError as error:
            cause = "it is not base64" if isinstance(error, binascii.Error) else error
            raise ValueError(f"the delta of {name!r:.80} cannot be applied: {cause}") from None
        self._look_at(delta.content())
        return delta

    def _whole(self, name: str, written: "StoredFile") -> Stored:
        form, text = ("text", written.text) if written.base64 is None else ("base64", written.base64)
        if text is None:
            raise ValueError(f"the file {name!r:.80} has no 'text', 'base64' or 'delta'")
        if (form, text) not in self._wholes:
            self._wholes[form, text] = base64.b64decode(text) if form == "base64" else text.encode()
            self._look_at(self._wholes[form, text])
        return self._versions.put(name, self._wholes[form, text])
