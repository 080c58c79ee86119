"""Reads compressed bodies, piece by piece."""

import sys
import zlib
from collections.abc import Callable
from typing import Any

SLICE_BYTES = 256  # so little of a body at a time that it cannot grow far past a limit


def _zlib(start: bytes) -> Any:
    """Some servers send `deflate` with no header."""
    has_header = start[0] == 0x1F or start[0] & 0x0F == 8
    return zlib.decompressobj(zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS)


def _zstd(start: bytes) -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor()


class _Brotli:
    eof, unused_data = False, b""

    def __init__(self, start: bytes) -> None:
        import brotli

        self.decompress = brotli.Decompressor().process


# Each makes a reader from a body's first bytes.
ENCODINGS: dict[str, Callable[[bytes], Any]] = {"gzip": _zlib, "deflate": _zlib, "zstd": _zstd, "br": _Brotli}


class Decompressor:
    """Reads one body with this Content-Encoding. It raises a ValueError for one that is not so encoded."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding.strip().lower().removeprefix("x-")
        self._reader: Any = None

    def feed(self, chunk: bytes) -> bytes:
        if self._encoding in ("", "identity"):
            return chunk
        pieces = []
        while chunk:
            try:
                if self._reader is None or self._reader.eof:  # a body may have several parts
                    self._reader = ENCODINGS[self._encoding](chunk)
                pieces.append(self._reader.decompress(chunk))
            except Exception as error:  # each library has its own
                raise ValueError(f"not valid {self._encoding:.20}") from error
            chunk = self._reader.unused_data if self._reader.eof else b""
        return b"".join(pieces)


def decompressed(content: bytes, encoding: str, limit: int) -> bytes:
    """A whole body, or else enough of it to show that it is longer than `limit`."""
    if not encoding:
        return content
    reader, plain = Decompressor(encoding), bytearray()
    for start in range(0, len(content), SLICE_BYTES):
        plain += reader.feed(content[start : start + SLICE_BYTES])
        if len(plain) > limit:
            break
    return bytes(plain)


def readable_of(accepted: str) -> str:
    """An Accept-Encoding without the encodings that we cannot read."""
    offers = accepted.split(",")
    kept = [each for each in offers if each.partition(";")[0].strip().lower() in (*ENCODINGS, "identity")]
    return ",".join(kept).strip() or "identity"
