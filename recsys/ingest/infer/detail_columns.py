"""Which details a log tells, and in which columns."""

from recsys.config import Config
from recsys.config.reading import DataConfig
from recsys.data.details import AMOUNT, CONTEXT, KIND, POSITION, RATING, REQUEST
from recsys.errors import InputError
from recsys.ingest.details import is_passed_over, read_positions
from recsys.ingest.infer.column_choice import LIST_ROLES, choose_column, look_like_numbers
from recsys.ingest.infer.context_columns import infer_context
from recsys.ingest.infer.flags import mixed_share
from recsys.ingest.infer.roles import Roles
from recsys.ingest.signals import Signals
from recsys.io import names
from recsys.io.live_log import is_live_log
from recsys.io.parse.text import encode, has_cells, sample
from recsys.io.table import RawTable
from recsys.messages import listing, quoted
from recsys.schema import Schema


def with_details(
    schema: Schema, table: RawTable, others: list[str], signals: Signals, config: Config
) -> Schema:
    """`table` and `signals` are samples of the log, and `others` its columns without a role."""
    shows = bool(is_passed_over(signals, schema.weighting).any())
    columns = schema.columns | _given_lists(table, config.data, shows)
    if shows:  # In any other log, a `rank` may well be the item's.
        columns |= _inferred_lists(table, columns, others, config.data)
    if shows and not schema.timed:
        table.notices.append(
            "The log says what was shown, but not when, so nothing is learned from what was "
            "passed over. Impressions need a column of times."
        )
    candidates = [*others, *filter(None, [columns.get("value")])]
    amount = names.find(config.objective.value or "", candidates)
    if amount and has_cells(table.columns[amount]):
        columns["amount"] = amount
    free = [name for name in others if name not in columns.values()]
    context = infer_context(table, columns, free, config)
    kinds = tuple(signals.names.values.to_pylist())
    told = {
        KIND: kinds,
        RATING: schema.weighting.value_kind == "rating",
        AMOUNT: "amount" in columns,
        POSITION: shows and schema.timed,
        REQUEST: shows and schema.timed and "request" in columns,
        CONTEXT: context,
    }
    from_0 = "position" in columns and 0 in read_positions(table.columns[columns["position"]])
    fields = {
        "columns": columns,
        "details": tuple(name for name, is_told in told.items() if is_told),
        "kinds": kinds,
        "context": context,
        "first_position": 0 if from_0 else 1,
    }
    return schema.model_copy(update=fields)


def _given_lists(table: RawTable, config: DataConfig, shows: bool) -> Roles:
    given = {role: getattr(config, role) for role in LIST_ROLES}
    lacks = f"{table.name} has no"
    roles = {r: names.require(n, table.columns, f"data.{r}", lacks) for r, n in given.items() if n}
    if "position" in roles:
        cells = sample(table.columns[roles["position"]], 200)
        if len(cells) and not look_like_numbers(cells):
            raise InputError(
                f"{table.name}, column {quoted(roles['position'])}, which data.position names, "
                f"has cells such as {quoted(cells[0])}. Name a column of numbers, from 0 or 1."
            )
    if roles and not shows:
        table.notices.append(
            f"No row says that an item was shown and passed over, so {listing(roles.values())} is "
            "not used. Add such rows, with the event `impression` or with `clicked` 0."
        )
    return roles


def _inferred_lists(table: RawTable, known: Roles, others: list[str], config: DataConfig) -> Roles:
    def groups_items(column: str) -> bool:
        """Some logs have such an id for each row, or for each item that was shown."""
        cells = (encode(table.columns[name]) for name in (known["item"], column))
        return is_live_log(table.columns) or bool(mixed_share(*cells))

    free = [c for c in others if not names.find(c, [*known.values(), *(config.context or ())])]
    free = [c for c in free if names.rank(c, "request") is None or groups_items(c)]
    wanted = (role for role in LIST_ROLES if getattr(config, role) is None)
    return {role: column for role in wanted if (column := choose_column(table, role, free))}
