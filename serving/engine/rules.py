"""What a list may hold, and how it is cut. Checking these needs no TensorFlow."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal, Self, get_args

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray, FloatArray
from recsys.errors import InputError
from recsys.messages import listing, quoted
from recsys.serving.engine import item_sql
from recsys.serving.engine.item_sql import ParameterError

Seen = Literal["auto", "exclude", "keep", "only"]
Stage = Literal["final", "retrieval"]

USUAL_K = 10
OUTPUT_COLUMNS = (
    "user_id", "item_id", "similar_item_id", "score", "rank", "personalized", "reason",
    "reason_item_id",
)  # fmt: skip


@dataclass(frozen=True)
class Rules:
    """The business rules that hold for every list of a job."""

    seen: Seen = "auto"
    where: str | None = None
    max_per: Mapping[str, int] = field(default_factory=dict)
    stage: Stage = "final"
    exact: bool = False
    max_repeats: int | None = None
    boost: str | None = None
    reserve: Mapping[str, int] = field(default_factory=dict)
    """For each condition, the places that go to items which meet it."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The value of each `$name` in the SQL."""
    objective: str | None = None
    """The kind of event that the lists are for, or `rating`. Unset, it is the run's own."""

    def __post_init__(self) -> None:
        if not isinstance(self.objective, str | None):
            raise InputError(f"objective cannot be {self.objective!r}. Give a name as text.")
        if self.seen not in get_args(Seen):
            raise InputError(f"seen cannot be {self.seen!r}. Use auto, exclude, keep or only.")
        if self.stage not in get_args(Stage):
            raise InputError(f"stage cannot be {self.stage!r}. Use final or retrieval.")
        for name, example in {
            "max_per": "'brand'",
            "reserve": "'on_sale'",
            "params": "'n'",
        }.items():
            given = getattr(self, name)
            if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
                raise InputError(f"{name} cannot be {given!r}. Write it as in {{{example}: 2}}.")
        for name, sql in {"where": self.where, "boost": self.boost}.items():
            if not isinstance(sql, str | None):
                raise InputError(f"{name} cannot be {sql!r}. Give one SQL expression as text.")
        for column, most in self.max_per.items():
            check_count(f"The limit per {column!r}", most)
        for condition, places in self.reserve.items():
            check_count(f"The places reserved for {condition!r}", places)
        if self.max_repeats is not None:
            check_count("The limit of repeats", self.max_repeats, least=0)
        if self.seen == "only" and self.max_repeats == 0:
            raise InputError("`seen only` lists nothing but repeats. Drop it, or allow repeats.")

    @property
    def expressions(self) -> list[str]:
        return [sql for sql in (self.where, self.boost, *self.reserve) if sql is not None]

    @property
    def parameters(self) -> set[str]:
        return {name for sql in self.expressions for name in item_sql.parameters(sql)}

    def check(self, items: pa.Table) -> None:
        """Refuse rules that do not fit these item columns."""
        ItemRules.of(items, np.ones(len(items), bool), self)
        for column in self.max_per:
            find_column(items, column)


@dataclass(frozen=True)
class ItemRules:
    """What the rules' SQL says of each item, at the moment that it was run."""

    allowed: BoolArray
    log_boost: FloatArray | None
    reserved: list[BoolArray]

    @classmethod
    def of(
        cls, items: pa.Table, listed: BoolArray, rules: Rules, is_upcoming: BoolArray | None = None
    ) -> Self:
        """An upcoming item has no columns yet, and so no boost."""
        given, needed = {name.lower() for name in rules.params}, rules.parameters
        if missing := sorted(needed - given):
            raise ParameterError(f"The SQL has no value for ${missing[0]}. Give it in `params`.")
        if unused := sorted(given - needed):
            raise ParameterError(f"params: no SQL in use has {listing(unused)}. Leave it out.")

        def among(rows: BoolArray, condition: str) -> BoolArray:
            return rows & item_sql.matching(items, condition, rules.params)

        allowed = listed if rules.where is None else among(listed, rules.where)
        offered = allowed if is_upcoming is None else allowed & ~is_upcoming
        boost = None if rules.boost is None else _log_boost(items, offered, rules.boost, rules)
        return cls(allowed, boost, [among(allowed, condition) for condition in rules.reserve])

    def equals(self, other: Self) -> bool:
        return all(np.array_equal(getattr(self, n), getattr(other, n)) for n in vars(self))


@dataclass(frozen=True)
class ListOptions:
    """What one call asks of its lists, beside the rules."""

    k: int | None = None
    """Unset: all of a request's own candidates, and otherwise `USUAL_K`."""
    exclude: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    """Item columns to add to the result."""
    explain: bool = False
    offset: int = 0

    def __post_init__(self) -> None:
        check_count("k", USUAL_K if self.k is None else self.k)
        check_count("offset", self.offset, least=0)
        if taken := [name for name in self.columns if name.lower() in OUTPUT_COLUMNS]:
            raise InputError(
                f"The item column {quoted(taken[0])} cannot be added, since the result has a "
                "column of that name. Rename it in the catalogue."
            )

    def depth(self, candidates: int | None = None) -> int:
        """The length of the list that the result is cut from."""
        if self.k is None and candidates is not None:
            return candidates
        return self.offset + (self.k or USUAL_K)

    def check(self, rules: Rules, items: pa.Table) -> None:
        for column in self.columns:
            find_column(items, column)
        if (places := sum(rules.reserve.values())) > self.depth():
            raise InputError(
                f"{places:,} places are reserved in a list of {self.depth():,}. "
                "Reserve fewer, or raise k."
            )


def parse_reserve(option: str) -> tuple[str, int]:
    """
    >>> parse_reserve("2=price >= 10")
    ('price >= 10', 2)
    """
    if match := re.fullmatch(r"\s*(\d{1,9})\s*=(.+)", option, re.DOTALL | re.ASCII):
        return match[2].strip(), int(match[1])
    raise InputError(f'A reserve cannot be {option!r}. Write it as in "2=on_sale".')


def reserved_places(reserves: Iterable[tuple[str, int]]) -> dict[str, int]:
    """A condition that comes twice gets the larger number."""
    places: dict[str, int] = {}
    for condition, count in reserves:
        places[condition] = max(count, places.get(condition, 0))
    return places


def joined_sql(expressions: Sequence[str], operator: str) -> str | None:
    if len(expressions) < 2:
        return next(iter(expressions), None)
    # The line break ends a comment.
    return f" {operator} ".join(f"({sql}\n)" for sql in expressions)


def check_count(name: str, count: object, least: int = 1) -> None:
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < least:
        raise InputError(f"{name} cannot be {count!r}. Give a whole number of {least} or more.")


def find_column(items: pa.Table, name: str) -> pa.ChunkedArray:
    """The item column of that name, in any case, as SQL would find it."""
    names = {column.lower(): column for column in items.column_names}
    if name in items.column_names or name.lower() in names:
        return items[name if name in items.column_names else names[name.lower()]]
    nearest = get_close_matches(name, items.column_names, 1, 0)[0]
    raise InputError(f"The items have no column {name!r}. Did you mean {nearest!r}?")


def _log_boost(items: pa.Table, allowed: BoolArray, boost: str, rules: Rules) -> FloatArray:
    factors = np.where(allowed, item_sql.numbers(items, boost, rules.params), 1)
    if len(faulty := np.flatnonzero(~((factors > 0) & np.isfinite(factors)))):
        value = "null" if np.isnan(factors[faulty[0]]) else f"{factors[faulty[0]]:g}"
        raise InputError(
            f"The boost {boost!r} must be a positive number, but is {value} for the item "
            f"{quoted(items.column(0)[faulty[0]].as_py())} ({len(faulty):,} such in all). "
            "Use coalesce(..., 1) for missing values, and a condition to leave items out."
        )
    return np.log(factors).astype(np.float32)
