"""A stream of bytes as text with plain newlines."""

import io
import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain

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
        first = stream.peek(4)[:4]
        found: str = json.detect_encoding(first)
        # A named encoding is for the files that are not Unicode, so it waits for such bytes,
        # unless even its line ends are not those of ASCII.
        self._other = encoding if encoding and "\n".encode(encoding) == b"\n" else None
        if encoding and not self._other and found == "utf-8" and not re.match(rb"[ -~]*$", first):
            found = encoding
        errors = "surrogateescape" if found.startswith("utf-8") else "strict"
        self._text = io.TextIOWrapper(stream, found, errors)
        try:
            self.head = self._unread = self._text.read(BLOCK_SIZE)
            self._check_start()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._text.close()

    def _check_start(self) -> None:
        start = self.head[:4096]
        if len(_CONTROL.findall(start)) > len(start) / 100 or start.startswith("%PDF"):
            raise InputError(
                f"{self.name} is a binary file, not a table. Save it as CSV, Parquet, JSON or xlsx."
            )
        if re.match(r"(?i)\s*<(!doctype|html|head|body|\?xml)\b", start):
            raise InputError(
                f"{self.name} is a web page or XML, not a table. A failed download can leave one. "
                "Save the table as CSV, Parquet, JSON or xlsx."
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
        texts = chain([self.head], iter(partial(self._text.read, BLOCK_SIZE), ""))
        pieces = (text.encode(errors="surrogateescape") for text in texts)
        with limits.spooled(pieces, self.name) as content:
            return self._valid(content.read().decode(errors="surrogateescape"))

    def _valid(self, text: str) -> str:
        """What is not UTF-8 is in the named encoding, or else in Windows-1252.

        That goes line by line, since files that were appended to mix the two.
        """
        try:
            if text.isascii():
                return text.encode().decode(self._other) if self._other else text
            return text if text.encode() else ""
        except UnicodeEncodeError:
            if self._other:
                return text.encode(errors="surrogateescape").decode(self._other)
            self.notices.append(
                f"{self.name} is not UTF-8 and is read as Windows-1252. "
                "If letters look wrong, set data.encoding."
            )
        return _NOT_UTF8.sub(
            lambda line: line[0].encode(errors="surrogateescape").decode("cp1252", "replace"), text
        )
