"""Users' text inside a message."""

from collections.abc import Iterable
from difflib import get_close_matches


def quoted(value: object) -> str:
    """A cell or a name for a message: short, and with control characters spelled out."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(values: Iterable[object], limit: int = 20) -> str:
    values = list(values)
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(map(quoted, values[:limit])) + more


def suggest_column(name: str, columns: list[str]) -> str:
    """The sentence that follows a complaint about a column that is not there."""
    if near := get_close_matches(name, columns, 1):
        return f"Did you mean {quoted(near[0])}?"
    return f"The columns are: {listing(columns) or 'none'}."
