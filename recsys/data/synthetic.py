"""A generated shop, for the demo, the tests and the benchmarks.

Shoppers favour a few categories, which depend on their age and home, and one style, which brands
and titles only hint at. They browse in visits, follow trends and new releases, are sometimes led
astray by the front page, and come back for what runs out.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.random import Generator
from numpy.typing import NDArray

from recsys.errors import InputError

Array = NDArray[Any]

DAY = 86_400
END = int(np.datetime64("2025-07-01", "s").astype(np.int64))
EVENT_NAMES = ("view", "add_to_cart", "purchase")
HOMES = ("city", "suburb", "countryside")

# Each department's categories, as the name, the usual price, and the days that one lasts.
DEPARTMENTS = (
    ("Coffee Beans 12 18", "Leaf Tea 7 24", "Mug 11 0", "Kettle 45 0", "Grinder 60 0"),
    ("Olive Oil 10 30", "Spice Mix 4 35", "Frying Pan 38 0", "Chef Knife 55 0", "Apron 19 0"),
    ("Plant Food 8 35", "Bird Seed 9 20", "Planter 22 0", "Pruners 26 0", "Watering Can 17 0"),
    ("Trail Bars 13 18", "Backpack 75 0", "Tent 190 0", "Head Torch 28 0", "Flask 24 0"),
    ("Shampoo 8 30", "Face Cream 21 40", "Soap 4 24", "Bath Towel 23 0", "Hair Brush 14 0"),
    ("Dog Food 29 21", "Dog Treats 6 15", "Dog Bed 58 0", "Collar 16 0", "Chew Toy 9 0"),
    ("Notebook 9 45", "Ink 12 50", "Fountain Pen 42 0", "Desk Lamp 49 0", "Headphones 95 0"),
    ("Candle 15 28", "Cushion 25 0", "Blanket 52 0", "Vase 27 0", "Wall Clock 34 0"),
)
SHELVES = len(DEPARTMENTS[0])
_CATEGORIES = [entry.rsplit(" ", 2) for department in DEPARTMENTS for entry in department]
NAMES = [name for name, _, _ in _CATEGORIES]
PRICES = np.array([float(price) for _, price, _ in _CATEGORIES])
LASTS = np.array([int(days) * DAY for _, _, days in _CATEGORIES])

STYLES = ("Basic", "Everyday", "Classic", "Country", "Natural", "Nordic", "Urban", "Deluxe")
COLOURS = ("Black", "White", "Sage", "Navy", "Sand", "Rust", "Grey", "Plum", "Ochre", "Teal")
PACKS = ("Small", "Medium", "Large", "Twin Pack", "Refill", "Gift Box", "Family Size")
BRANDS = [
    start + ending
    for ending in ("vale", "croft", "mere", "wick", "holm", "ridge", "fold", "brook")
    for start in ("Ash", "Fern", "Lark", "Moss", "Wren", "Elm", "Flint", "Reed", "Tarn", "Yew")
]


@dataclass(frozen=True)
class Shop:
    """An event log in order of time, with its item and user tables."""

    events: pa.Table
    items: pa.Table
    users: pa.Table

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Save `events.csv`, `items.csv` and `users.csv`."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        plain = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
        for name, table in (("events", self.events), ("items", self.items), ("users", self.users)):
            with Path(folder, f"{name}.csv").open("wb") as file:
                pyarrow.csv.write_csv(table, file, plain)


def generate_shop(
    seed: int = 0, users: int = 3_000, items: int = 800, events: int = 60_000, days: int = 180
) -> Shop:
    """Exactly `events` events over `days` days. The same arguments give the same shop.

    >>> generate_shop(users=20, items=10, events=100).events.num_rows
    100
    """
    if min(users, items, events, days) < 1:
        raise InputError("A shop needs at least one user, item, event and day.")
    rng = np.random.default_rng(seed)
    stock, people = _Stock(rng, items, days), _People(rng, users)
    visits = max(events // 3, 10)
    parts = [_visits(rng, people.visitors(visits), people, stock)]
    while sum(part.shape[1] for part in parts) < events:
        parts.append(_visits(rng, people.visitors(visits), people, stock))
    log = np.hstack(parts)[:, :events]
    user, item, time, kind = log[:, np.argsort(log[2], kind="stable")]
    item_table, user_table = stock.table(), people.table()
    columns = {
        "user_id": user_table["user_id"].take(user),
        "item_id": item_table["item_id"].take(item),
        "timestamp": pa.array(END - days * DAY + time, pa.timestamp("s")),
        "event": pa.array(EVENT_NAMES).take(kind),
    }
    return Shop(pa.table(columns), item_table.sort_by("item_id"), user_table)


class _Stock:
    """The items, sorted by category and then by style, so that a taste is a range of rows."""

    def __init__(self, rng: Generator, count: int, days: int) -> None:
        self.rng, self.count, self.span = rng, count, days * DAY
        self.place = np.sort(rng.uniform(0, len(NAMES), count))
        self.category, self.style = self.place.astype(np.int64), self.place % 1
        self.reach = min(0.2, 60 * len(NAMES) / count)
        """Half the width of the styles that one shopper likes."""
        self.appeal = 0.6 + rng.lognormal(0, 1.3, count)
        self.periods = min(days, 60)
        new = rng.permutation(count) < 0.15 * count - 1
        self.release = np.where(new, rng.integers(0, self.periods, count), -10 * self.periods)
        self.peak = rng.uniform(-0.1, 1.1, count) * self.periods
        self.hype = np.where(rng.random(count) < 0.08, rng.uniform(3, 12, count), 0)
        self.season = rng.uniform(0, 2 * np.pi, len(NAMES))

    def demand(self, period: int) -> Array:
        days = self.span / DAY / self.periods
        age = (period - self.release) * days
        launch = np.where(age >= 0, 1 + 4 * np.exp(-np.abs(age) / 12), 0)
        fashion = 1 + self.hype * np.exp(-(((period - self.peak) * days / 10) ** 2))
        season = 1 + 0.5 * np.sin(self.season + 2 * np.pi * period * days / 365)
        return self.appeal * launch * fashion * season[self.category]

    def choose(self, category: Array, style: Array, time: Array) -> Array:
        """An item near each style, by the demand of the day, or else one from the front page."""
        low = np.searchsorted(self.place, category + np.maximum(style - self.reach, 0))
        high = np.searchsorted(self.place, category + np.minimum(style + self.reach, 1))
        periods = (time * self.periods // self.span).astype(np.int8)
        chosen = np.empty(len(time), np.int64)
        for period in range(self.periods):
            now, demand = np.flatnonzero(periods == period), self.demand(period)
            shelf = np.concatenate([[0], np.cumsum(demand)])
            start, stop, luck = shelf[low[now]], shelf[high[now]], self.rng.random(len(now))
            chosen[now] = np.searchsorted(shelf, start + luck * (stop - start), "right") - 1
            astray = now[(self.rng.random(len(now)) < 0.15) | (start == stop)]
            chosen[astray] = _draw(self.rng, demand**1.5, len(astray))
        return chosen

    def table(self) -> pa.Table:
        rng, count = self.rng, self.count
        makers = int(np.clip(count // 200, 2, len(BRANDS) // len(DEPARTMENTS)))
        pipeline = self.category // SHELVES + len(DEPARTMENTS) * self._band(makers)
        brand = pa.array(BRANDS).take(pipeline)
        category = pa.array(NAMES).take(self.category)
        variant = pc.if_else(
            LASTS[self.category] > 0,
            pa.array(PACKS).take(rng.integers(0, len(PACKS), count)),
            pa.array(COLOURS).take(rng.integers(0, len(COLOURS), count)),
        )
        style = pa.array(STYLES).take(self._band(len(STYLES)))
        price = PRICES[self.category] * rng.lognormal(self.style - 0.5, 0.25)
        columns = {
            "item_id": _ids("p", rng.permutation(count)),
            "title": pc.binary_join_element_wise(brand, style, category, "-", variant, " "),
            "category": category,
            "brand": brand,
            "price": np.round(np.ceil(price) - 0.01, 2),
            "stock": np.where(rng.random(count) < 0.07, 0, rng.integers(1, 200, count)),
        }
        return pa.table(columns)

    def _band(self, bands: int) -> Array:
        blurred = self.style + self.rng.normal(0, 0.12, self.count)
        return np.clip(blurred * bands, 0, bands - 1).astype(np.int64)


class _People:
    """The shoppers and their tastes."""

    def __init__(self, rng: Generator, count: int) -> None:
        self.rng, self.count = rng, count
        self.age = np.round(rng.triangular(18, 32, 80, count)).astype(np.int64)
        self.home = _draw(rng, np.array([5.0, 3.0, 2.0]), count)
        by_age = rng.normal(0, 0.7, len(DEPARTMENTS))
        by_home = rng.normal(0, 0.7, (len(HOMES), len(DEPARTMENTS)))
        liking = np.outer((self.age - 43) / 14, by_age) + by_home[self.home]
        departments = np.argsort(-liking - rng.gumbel(size=liking.shape))[:, [0, 0, 1, 2]]
        self.favourites = departments * SHELVES + rng.integers(0, SHELVES, departments.shape)
        self.style = rng.random(count)
        self.activity = rng.lognormal(0, 1.1, count)
        self.arrival = np.maximum(rng.uniform(-2, 1, count), 0)
        """The share of the log that passes before a shopper's first visit."""

    def visitors(self, visits: int) -> Array:
        """Everyone comes once before anyone comes again."""
        first = self.rng.permutation(self.count)[:visits]
        again = _draw(self.rng, self.activity * (1 - self.arrival), visits - len(first))
        return np.concatenate([first, again])

    def errands(self, user: Array) -> Array:
        """The category that each visit is about."""
        rng, visits = self.rng, len(user)
        usual = self.favourites[user, _draw(rng, np.array([4.0, 3.0, 2.0, 1.0]), visits)]
        return np.where(rng.random(visits) < 0.75, usual, rng.integers(0, len(NAMES), visits))

    def table(self) -> pa.Table:
        ids = _ids("u", np.arange(self.count))
        return pa.table({"user_id": ids, "age": self.age, "home": pa.array(HOMES).take(self.home)})


def _visits(rng: Generator, visitor: Array, people: _People, stock: _Stock) -> Array:
    """Rows of user, item, second and kind of event, with all that came of one visit together."""
    days = (rng.uniform(people.arrival[visitor], 1) * stock.span // DAY).astype(np.int64)
    start = days * DAY + rng.triangular(6 * 3600, 20 * 3600, 23 * 3600, len(days)).astype(np.int64)
    visit, step = _repeated(np.minimum(rng.geometric(0.42, len(visitor)), 15))
    user, time = visitor[visit], start[visit] + 120 * step + rng.integers(0, 100, len(visit))
    category = people.errands(visitor)[visit]
    beside = category - category % SHELVES + rng.integers(0, SHELVES, len(visit))
    category = np.where((step > 0) & (rng.random(len(visit)) < 0.35), beside, category)
    style = np.clip(people.style[user] + rng.normal(0, stock.reach / 2, len(visit)), 0, 1)
    item = stock.choose(category, style, time)
    view, time, kind = _funnel(rng, time, LASTS[stock.category[item]])
    kept = np.flatnonzero(time < stock.span)
    kept = kept[np.argsort(view[kept], kind="stable")]
    return np.stack([user[view[kept]], item[view[kept]], time[kept], kind[kept]])


def _funnel(rng: Generator, time: Array, lasts: Array) -> tuple[Array, Array, Array]:
    """Views and the carts, purchases and refills that follow: each one's view, time and kind."""
    carted = np.flatnonzero(rng.random(len(time)) < np.where(lasts > 0, 0.3, 0.15))
    bought = carted[rng.random(len(carted)) < 0.6]
    paid = time[bought] + 60 + rng.lognormal(7, 2, len(bought)).astype(np.int64)
    owner, turn = _repeated((rng.geometric(0.3, len(bought)) - 1) * (lasts[bought] > 0))
    pace = lasts[bought] * rng.lognormal(0, 0.3, len(bought))
    waited = pace[owner] * (turn + rng.uniform(0.75, 1.25, len(turn)))
    views = (np.arange(len(time)), carted, bought, bought[owner])
    times = (time, time[carted] + 15, paid, paid[owner] + (waited // DAY).astype(np.int64) * DAY)
    kinds = np.repeat([0, 1, 2, 2], [len(part) for part in views])
    return np.concatenate(views), np.concatenate(times), kinds


def _repeated(counts: Array) -> tuple[Array, Array]:
    """Each position as often as its count, and the number of each repetition."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _draw(rng: Generator, weights: Array, count: int) -> Array:
    return rng.choice(len(weights), count, p=weights / weights.sum())


def _ids(prefix: str, numbers: Array) -> pa.Array:
    digits = pc.utf8_lpad(pa.array(numbers + 1).cast(pa.string()), len(str(len(numbers))), "0")
    return pc.binary_join_element_wise(prefix, digits, "")
