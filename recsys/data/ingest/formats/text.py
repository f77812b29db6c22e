"""Bytes in any encoding and with any line ends, as UTF-8 with plain newlines."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

from recsys.data.ingest.formats import limits
from recsys.errors import InputError

BLOCK_BYTES = 8 * 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CONTROL = re.compile(rb"[\x00\x02-\x08\x0e-\x19]")


class Text:
    """A stream that is read once, as pieces or as blocks of whole lines."""

    def __init__(self, stream: IO[bytes], file: str, encoding: str | None) -> None:
        self.file = file
        self.guessed_encoding = False
        pieces = _plain_newlines(self._transcoded(stream, encoding))
        self.head = b""
        for piece in pieces:
            self.head += piece
            if len(self.head) >= BLOCK_BYTES // 2:
                break
        self._pieces = chain([self.head], pieces)
        start = self.head[:4096]
        if len(_CONTROL.findall(start)) > len(start) / 100 or start.startswith(b"%PDF"):
            raise InputError(
                f"{file} is a binary file, not a table. Save it as CSV, Parquet, JSON or xlsx."
            )

    def blocks(self) -> Iterator[bytes]:
        """Valid UTF-8 that ends in a newline."""
        rest, line = b"", 1
        for piece in self._pieces:
            first = piece.find(b"\n")
            if len(rest) + (len(piece) if first < 0 else first) > limits.LINE_BYTES:
                raise limits.too_long(self.file, line)
            whole, newline, tail = piece.rpartition(b"\n")
            if newline:
                yield self._valid(rest + whole + newline)
                rest, line = b"", line + piece.count(b"\n")
            rest += tail
        if rest := rest.rstrip(b"\x1a"):
            yield self._valid(rest + b"\n")

    def whole(self) -> str:
        content = bytearray()
        for piece in self._pieces:
            content += piece
            if len(content) > limits.DOCUMENT_BYTES:
                raise InputError(
                    f"{self.file} is one JSON document of more than "
                    f"{limits.DOCUMENT_BYTES // 2**30} GiB, which is the limit. "
                    "Save it as JSON Lines or Parquet."
                )
        return self._valid(bytes(content)).decode()

    def _valid(self, block: bytes) -> bytes:
        if block.isascii() or _is_utf8(block):
            return block
        # Line by line, because files that were joined or appended to mix encodings.
        self.guessed_encoding = True
        return b"\n".join(
            line if line.isascii() or _is_utf8(line) else line.decode("cp1252", "replace").encode()
            for line in block.split(b"\n")
        )

    def _transcoded(self, stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
        start = stream.read(4096)
        encoding = _marked_encoding(start) or encoding
        pieces = chain([start], iter(lambda: stream.read(BLOCK_BYTES // 2), b""))
        if encoding in (None, "utf-8-sig"):
            yield next(pieces).removeprefix(codecs.BOM_UTF8)
            yield from pieces
            return
        try:
            yield from (text.encode() for text in codecs.iterdecode(pieces, str(encoding)))
        except UnicodeError:
            raise InputError(
                f"{self.file} is not valid {encoding} text: it is damaged, or a binary file. "
                "Save it again as UTF-8, or name its encoding in data.encoding."
            ) from None


def _marked_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 5 and min(even, odd) < len(start) / 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _plain_newlines(pieces: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for piece in pieces:
        piece, held = held + piece, b""
        if b"\r" in piece:
            cut = max(len(piece.rstrip(b"\r")), len(piece) - 2)
            piece, held = piece[:cut], piece[cut:]
            piece = piece.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield piece


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True
