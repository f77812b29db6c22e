"""Checks the settings `objective` against the tables, before anything is trained."""

from difflib import get_close_matches

import pyarrow as pa

from recsys.config.training import ObjectiveConfig
from recsys.data.tasks import RATING_OBJECTIVE
from recsys.errors import InputError
from recsys.ingest.infer.event_names import PURCHASE, event_key, usual_weight
from recsys.io import names
from recsys.messages import listing, quoted
from recsys.schema import Schema


def resolved_objective(given: ObjectiveConfig, schema: Schema, items: pa.Table) -> ObjectiveConfig:
    """With the event's key and the column's exact name."""
    positive = [kind for kind in schema.kinds if schema.weighting.events[kind] > 0]
    event, value = given.event, given.value and _value_column(given.value, schema, items)
    if event:
        event = _kind(event, positive, schema)
    elif event is None and value and len(schema.kinds) > 1:
        event = _purchase(positive)
    return given.model_copy(update={"event": event, "value": value})


def _kind(name: str, positive: list[str], schema: Schema) -> str:
    key = event_key(name)
    if key == RATING_OBJECTIVE:
        raise InputError(
            "objective.event names a kind of event. Ratings are learned without it, where a log "
            "has them: leave it unset, and ask with `recsys recommend --objective rating`."
        )
    if key in positive:
        return key
    if not schema.kinds:
        raise InputError(
            f"objective.event is {quoted(name)}, but the events have no kinds. Name the column "
            "that holds them in data.event, or leave objective.event unset."
        )
    if key in schema.kinds:
        raise InputError(
            f"objective.event is {quoted(name)}, which is no positive feedback. Choose one of "
            f"{listing(positive)}, or give it a weight above 0 in data.event_weights."
        )
    nearest = get_close_matches(key, positive, 1)
    raise InputError(
        f"objective.event is {quoted(name)}, but the log's positive events are "
        f"{listing(positive)}." + (f" Did you mean {quoted(nearest[0])}?" if nearest else "")
    )


def _purchase(positive: list[str]) -> str | None:
    """Money comes from purchases, and not from views that carry a price too."""
    purchases = [kind for kind in positive if usual_weight(kind) == PURCHASE]
    if len(purchases) > 1:
        raise InputError(
            f"objective.value needs the event that earns it, and {listing(purchases)} fit equally. "
            "Set objective.event to one of them."
        )
    return purchases[0] if purchases else None


def _value_column(name: str, schema: Schema, items: pa.Table) -> str:
    if "amount" in schema.columns:
        return schema.columns["amount"]
    known = [*items.column_names[1:], *schema.header]
    column = names.require(name, known, "objective.value", "The events and the items have no")
    cells = items[column] if column in items.column_names else pa.nulls(0)
    if not pa.types.is_floating(cells.type) or cells.null_count == len(cells):
        raise InputError(
            f"The column {quoted(column)}, which objective.value names, is not read as amounts. "
            f"Name another or, if the items have numbers there, set features.types.{column}=number."
        )
    return column
