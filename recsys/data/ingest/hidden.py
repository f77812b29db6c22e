"""Items that their own table marks as not on offer."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.config.reading import DataConfig
from recsys.data.ingest.infer import flags, names
from recsys.data.ingest.parse.text import encode, matches
from recsys.errors import InputError
from recsys.messages import quoted, suggest_column
from recsys.schema import Schema

_HIDES = names.word_set("hidden hide deleted archived disabled discontinued inactive unpublished")
_SHOWS = names.word_set("published visible active enabled")
_STATUSES = names.word_set("status product_status item_status post_status visibility")
_HIDING_STATUS = rf"(?i)^({'|'.join(sorted(_HIDES))}|draft|trash|private)$"


def hidden_columns(items: pa.Table, config: DataConfig) -> tuple[str, ...]:
    """The columns that say which items are hidden."""
    columns = [name for name in items.column_names[1:] if not pa.types.is_list(items[name].type)]
    if config.hidden is None:
        return tuple(name for name in columns if _is_marker(name, items[name]))
    for name in config.hidden:
        if not names.find(name, columns):
            raise InputError(
                f"Items have no column {quoted(name)}, which data.hidden names. "
                + suggest_column(name, columns)
            )
    return tuple(names.find(name, columns) or name for name in config.hidden)


def hidden_items(items: pa.Table, schema: Schema) -> NDArray[np.bool_]:
    hidden = np.zeros(len(items), bool)
    for name in filter(None, (names.find(name, items.column_names) for name in schema.hidden)):
        hidden |= _marked(name, items[name])
    return hidden


def _is_marker(name: str, column: pa.ChunkedArray) -> bool:
    """A column that would hide every item means something else."""
    key = flags.flag_name(name)
    named = key in _STATUSES or (key in _HIDES | _SHOWS and flags.is_flag(column))
    return named and not _marked(name, column).all()


def _marked(name: str, column: pa.ChunkedArray) -> NDArray[np.bool_]:
    cells = encode(column)
    hiding = flags.FALSE if flags.flag_name(name) in _SHOWS else flags.TRUE
    if flags.flag_name(name) in _STATUSES:
        hiding = _HIDING_STATUS
    return cells.spread(matches(cells.values, hiding), False)
