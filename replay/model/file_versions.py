"""The versions of a file. One of a large file is kept as its difference from the one before, in memory and on disk."""

import sys
from collections import Counter
from types import ModuleType

SMALLEST_BASE = 16 * 2**10  # a smaller file stays whole, where people and secret scanners can read it
# These two bound the work of reading: a whole copy stands behind only so many versions, of only so many bytes.
MOST_DELTAS = 128
MOST_GROWTH = 4
LARGEST_WINDOW_LOG = 27  # zstd reads no larger one unless it is told to


class Delta:
    """A version as a zstd frame that was compressed with the version before it as its prefix."""

    __slots__ = ("_last_made", "base", "frame", "origin", "size")

    def __init__(self, base: "Stored", frame: bytes, size: int) -> None:
        self.base, self.frame, self.size = base, frame, size
        self.origin: bytes = _origin_of(base)  # the whole copy that the chain starts from
        # A chain keeps the content of one version, by its frame, so reading them in order takes one step for each.
        self._last_made: list[tuple[bytes, bytes]] = base._last_made if isinstance(base, Delta) else [(b"", b"")]

    def __len__(self) -> int:
        return self.size

    def __eq__(self, other: object) -> bool:
        """A file equals another with the same bytes, however each is stored."""
        return self.content() == content_of(other) if isinstance(other, bytes | Delta) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.content())

    def content(self) -> bytes:
        kept_frame, kept = self._last_made[0]
        steps: list[Delta] = []
        start: Stored = self
        while isinstance(start, Delta) and start.frame is not kept_frame:
            steps.append(start)
            start = start.base
        content = kept if isinstance(start, Delta) else start
        for step in reversed(steps):
            content = _expand(content, step.frame, step.size)
        self.keep(content)
        return content

    def keep(self, content: bytes) -> None:
        self._last_made[0] = self.frame, content

    def forget(self) -> None:
        self._last_made[0] = b"", b""


Stored = bytes | Delta


def content_of(stored: Stored) -> bytes:
    return stored.content() if isinstance(stored, Delta) else stored


class Versions:
    """The latest version of each of some files. A writer and a reader each have one, and so follow the same rules."""

    def __init__(self) -> None:
        self.size = 0
        self._latest: dict[str, Stored] = {}
        self._deltas_from: Counter[bytes] = Counter()

    def add(self, name: str, version: Stored) -> Stored:
        """Take in a file's next version, and give the form in which to store it."""
        base = self._latest.get(name)
        if (
            base is None
            or min(len(_origin_of(base)), len(version)) < SMALLEST_BASE
            or self._objection(base, len(version))
        ):
            return self.put(name, content_of(version))
        if isinstance(version, Delta) and version.base is base:
            return self.put(name, version)
        content = content_of(version)
        frame = _compress(content_of(base), content)
        if len(frame) >= len(content) / 2:
            return self.put(name, content)
        delta = Delta(base, frame, len(content))
        delta.keep(content)
        return self.put(name, delta)

    def add_frame(self, name: str, frame: bytes) -> Delta:
        """Take in a delta from a cassette. Its size is checked before anything is expanded."""
        if (base := self._latest.get(name)) is None:
            raise ValueError("there is no earlier version of the file")
        try:
            size = _zstd().get_frame_info(frame).decompressed_size
            if objection := "it does not give its size" if size is None else self._objection(base, size):
                raise ValueError(objection)
            delta = Delta(base, frame, size)
            delta.content()
        except _zstd().ZstdError:
            raise ValueError("it is damaged, or an earlier version of the file was edited") from None
        self.put(name, delta)
        return delta

    def put(self, name: str, stored: Stored) -> Stored:
        """Take in a version in the form that it has."""
        if isinstance(stored, Delta):
            self._deltas_from[stored.origin] += 1
            self.size -= len(self._latest[name])
        else:
            self.remove(name)
        self._latest[name] = stored
        self.size += len(stored)
        return stored

    def remove(self, name: str) -> None:
        earlier = self._latest.pop(name, b"")
        self.size -= len(earlier)
        if isinstance(earlier, Delta):
            earlier.forget()

    def _objection(self, base: Stored, size: int) -> str | None:
        """Why a version of this size may not be a delta from `base`."""
        origin = _origin_of(base)
        if size > MOST_GROWTH * len(origin):
            return f"it expands to {size:,} bytes, which is over {MOST_GROWTH} times the file's last whole copy"
        if self._deltas_from[origin] >= MOST_DELTAS:
            return f"more than {MOST_DELTAS} deltas follow from one whole copy"
        return None


def _origin_of(stored: Stored) -> bytes:
    return stored.origin if isinstance(stored, Delta) else stored


def _compress(base: bytes, content: bytes) -> bytes:
    zstd = _zstd()
    options = {
        zstd.CompressionParameter.compression_level: 1,
        zstd.CompressionParameter.enable_long_distance_matching: 1,
        zstd.CompressionParameter.window_log: min((len(base) + len(content)).bit_length(), LARGEST_WINDOW_LOG),
        zstd.CompressionParameter.checksum_flag: 1,
    }
    frame: bytes = zstd.compress(content, options=options, zstd_dict=zstd.ZstdDict(base, is_raw=True).as_prefix)
    return frame


def _expand(base: bytes, frame: bytes, size: int) -> bytes:
    zstd = _zstd()
    reader = zstd.ZstdDecompressor(zstd.ZstdDict(base, is_raw=True).as_prefix)
    content: bytes = reader.decompress(frame, size + 1)
    if not reader.eof or reader.unused_data or len(content) != size:
        raise zstd.ZstdError("the frame does not end where it should")
    return content


def _zstd() -> ModuleType:
    """Loaded late, since most commands meet no delta."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd
