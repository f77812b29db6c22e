"""A stream of bytes as text with plain newlines."""

import io
import json
import re
from collections.abc import Iterator

from recsys.data.ingest.formats import limits
from recsys.errors import InputError

BLOCK_SIZE = 4 * 2**20
_CONTROL = re.compile(r"[\x00\x02-\x08\x0e-\x19]")
_NOT_UTF8 = re.compile("(?m)^.*[\udc80-\udcff].*")


class TextFile:
    """Text that is read once, in blocks of whole lines. `head` is its start."""

    def __init__(self, stream: io.BufferedReader, name: str, encoding: str | None) -> None:
        self.name, self.line = name, 1
        self.notices: list[str] = []
        found = json.detect_encoding(stream.peek(4)[:4])
        encoding = encoding if encoding and found == "utf-8" else found
        errors = "surrogateescape" if encoding == found and "utf-8" in found else "strict"
        self._text = io.TextIOWrapper(stream, encoding, errors)
        self.head = self._unread = self._text.read(BLOCK_SIZE)
        start = self.head[:4096]
        if len(_CONTROL.findall(start)) > len(start) / 100 or start.startswith("%PDF"):
            raise InputError(
                f"{name} is a binary file, not a table. Save it as CSV, Parquet, JSON or xlsx."
            )

    def read_lines(self, size: int = 0) -> str:
        """`size` characters and the rest of their line, or nothing at the end of the file."""
        start, self._unread = self._unread or self._text.read(size), ""
        block = (start + self._text.readline(limits.LINE_BYTES + 1)).rstrip("\x1a")
        if len(block) - start.rfind("\n") > limits.LINE_BYTES + 2:
            raise limits.too_long(self.name, self.line + start.count("\n"))
        block = self._valid(block if block[-1:] in "\n" else block + "\n")
        self.line += block.count("\n")
        return block

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Each block, with the number of its first line."""
        while (first := self.line) and (block := self.read_lines(BLOCK_SIZE)):
            yield first, block

    def whole(self) -> str:
        return self._valid(limits.read_whole(self._text, self.name, self.head))

    def _valid(self, text: str) -> str:
        """Lines that are not UTF-8 are Windows-1252: files that were appended to mix the two."""
        try:
            return text if text.isascii() or text.encode() else ""
        except UnicodeEncodeError:
            self.notices = [
                f"{self.name} is not UTF-8 and is read as Windows-1252. "
                "If letters look wrong, set data.encoding."
            ]
        return _NOT_UTF8.sub(
            lambda line: line[0].encode(errors="surrogateescape").decode("cp1252", "replace"), text
        )
