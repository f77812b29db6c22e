"""The address of a table in PostgreSQL. Its text never holds the password."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote

from recsys.errors import InputError

_SECRET_OPTION = re.compile(r"(?i)(?<=[?&])((?:ssl)?password)=([^&]*)&?")
_LONGEST_NAME = 63
"""Bytes. PostgreSQL would cut a longer name short, and so use another table."""


@dataclass(frozen=True)
class DatabaseTable:
    """`postgresql://user@host/db#table`, or `#schema.table`."""

    url: str
    """The connection, as libpq reads it."""
    names: tuple[str, ...]
    """The schema if one was given, and the table."""
    secrets: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what follows `postgresql://`. A password may hold any character, unescaped too."""
        connection, mark, table = text.rpartition("#")
        names = tuple(unquote(name) for name in table.split("."))
        if not mark or "@" in table or len(names) > 2 or not all(names):
            raise InputError(
                "The address of the database names no table. Write it, in quotes, as "
                "'postgresql://user@host/db#table' or with #schema.table."
            )
        secrets = {key.lower(): unquote(value) for key, value in _SECRET_OPTION.findall(connection)}
        login, at, server = _SECRET_OPTION.sub("", connection).rstrip("?&").rpartition("@")
        user, colon, password = login.partition(":")
        secrets |= {"password": unquote(password)} if colon else {}
        if any(
            len(name.encode(errors="replace")) > _LONGEST_NAME or "\0" in name for name in names
        ):
            raise InputError(
                f"A name in PostgreSQL has at most {_LONGEST_NAME} bytes, and no NUL. "
                "Choose another table."
            )
        return cls(f"postgresql://{user.replace('@', '%40')}{at}{server}", names, secrets)

    def __str__(self) -> str:
        return f"{self.url}#{'.'.join(self.names)}"


def without_password(text: str) -> str:
    """Any text, less the passwords of the addresses in it.

    >>> without_password("Cannot use postgresql://ann:s3cret@db/shop#lists here")
    'Cannot use postgresql://ann@db/shop#lists here'
    """
    text = re.sub(r"(?i)(postgres[\w+]*:/+[^:/\s]*):.*@", r"\1@", text)
    return re.sub(r"(?i)([?&](?:ssl)?password=)[^&\s]*", r"\1...", text)
