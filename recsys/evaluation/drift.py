"""How an update's events differ from earlier ones, and whether a full training is due."""

from collections.abc import Iterator, Mapping
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from recsys.data.extension import NEW, ExtendedLog
from recsys.data.histories import Histories
from recsys.data.periods import SplitDataset
from recsys.data.time_scales import DAY
from recsys.evaluation.results import Drift, Pooled
from recsys.evaluation.uncertainty import FEWEST_USERS
from recsys.messages import listing
from recsys.schema import Record

KEPT_UPDATES, COMPARED_SPANS, FEWEST_SPANS = 30, 28, 3
"""Four weeks of days hold every weekday and a payday. Under three spans show no range."""
FEWEST_EVENTS = 30
"""With fewer, neither a share nor a change of volume says anything."""
MOST_GROWTH, MOST_WINDOWS = 0.25, 4
"""By then, much of the log is newer than all the windows that the ranker was chosen on."""
MOST_LATE = 0.1
"""Of the log. Events that really come late are a day's, and not a tenth of all."""


class PastUpdate(Record):
    digest: str
    """Of the events that it was given."""
    events: int
    """Those that it learned from."""
    span: int | None
    """Microseconds by which it moved the model's end."""


class Lineage(Record):
    """The full training that a run descends from, and the updates since."""

    events: int
    """Those that it learned from, which neutral ones are not."""
    end: int | None
    event_kinds: tuple[str, ...]
    lead: float | None
    """Over the best baseline, as a share of it. None unless the verdict was `better`."""
    updates: int = 0
    latest: tuple[PastUpdate, ...] = ()

    @classmethod
    def of(cls, metrics: Mapping[str, Any], end: int | None) -> Self:
        data, lead = metrics["data"], None
        if metrics["verdict"] == "better":
            comparison = metrics["comparison"]
            baseline = metrics["systems"][comparison["baseline"]][comparison["metric"]]["value"]
            lead = _share(comparison["difference"]["value"], baseline)
        events = data["successes"] + data["dislikes"]
        return cls(events=events, end=end, event_kinds=(*data["event_weights"],), lead=lead)

    def after(self, update: PastUpdate) -> Self:
        latest = (*self.latest, update)[-KEPT_UPDATES:]
        return self.model_copy(update={"updates": self.updates + 1, "latest": latest})


def measure_drift(scored: SplitDataset, lineage: Lineage, pool: Pooled | None) -> dict[str, Drift]:
    """`lineage` is that before this update. What is usual comes from equal spans of the log."""
    events, had_events = int(scored.sizes[NEW]), scored.shards.items_met(NEW - 1, len(scored.items))
    volumes, unknown = _earlier_spans(scored, lineage)
    busy = volumes[volumes > 0]
    is_odd = len(busy) >= FEWEST_SPANS and max(events, busy.min()) >= FEWEST_EVENTS
    volume: Drift = {
        "value": events,
        "usual": float(np.median(busy)) if len(busy) else None,
        "drifted": bool(is_odd and not busy.min() / 2 <= events <= 2 * busy.max()),
    }
    chosen = (shard.log.item[shard.period == NEW] for shard in scored.shards)
    share = _share(sum(int((~had_events[items]).sum()) for items in chosen), events)
    is_many = events >= FEWEST_EVENTS and (share or 0) > min(2 * unknown, (1 + unknown) / 2) + 0.1
    items: Drift = {"value": share, "usual": unknown, "drifted": is_many}
    return {"volume": volume, "unknown_items": items, "quality": _quality(lineage, pool)}


def _earlier_spans(scored: SplitDataset, lineage: Lineage) -> tuple[np.ndarray, float]:
    """How many events each had, and the share of them whose item had none before their span."""
    items, old = len(scored.items), partial(scored.shards.until, NEW - 1)
    if not scored.schema.timed:
        # Good-Turing: the next event's item is new as often as an event's item was met only once.
        counts = reduce(np.add, (np.bincount(log.item, minlength=items) for log in old()))
        once = int((counts == 1).sum()) / max(int(counts.sum()), 1)
        return np.array([each.events for each in lineage.latest]), once
    end, spans = scored.end(NEW - 1), [each.span for each in lineage.latest if each.span]
    # An export that broke off covers less time than the others did.
    span = int(max(scored.end(NEW) - end, np.median(spans) if spans else 0)) or DAY
    age = np.zeros(items, np.int64)
    for log in old():
        np.maximum.at(age, log.item, end - log.time)
    # In a log shorter than two spans, its later half still shows how fast new items come.
    compared = min(span, int(age.max()) // 2 + 1)
    volumes, unknown = _count_spans(old(), end, compared, age // compared)
    return volumes if compared == span else volumes[:0], unknown


def _count_spans(
    logs: Iterator[Histories], end: int, span: int, first: np.ndarray
) -> tuple[np.ndarray, float]:
    """`first` is how many spans ago each item had its first event."""
    spans_compared = min(COMPARED_SPANS, (int(first.max()) + 1) // 2)
    volumes, unknown = np.zeros(spans_compared, np.int64), 0
    for log in logs:
        ago = (end - log.time) // span
        near = ago < spans_compared
        volumes += np.bincount(ago[near], minlength=spans_compared)
        unknown += int((first[log.item] == ago)[near].sum())
    return volumes, _share(unknown, int(volumes.sum())) or 0.0


def _quality(lineage: Lineage, pool: Pooled | None) -> Drift:
    """NDCG itself depends on how many days are scored. The lead over a baseline does far less."""
    if pool is None:
        return {"value": None, "usual": lineage.lead, "drifted": False}
    difference = pool["comparison"]["difference"]
    baseline = pool["systems"][pool["comparison"]["baseline"]]
    now, at_most = _share(difference["value"], baseline), _share(difference["high"], baseline)
    fell = pool["users"] >= FEWEST_USERS and bool(lineage.lead) and at_most is not None
    fell = fell and (at_most or 0) < (lineage.lead or 0) / 2
    return {"value": now, "usual": lineage.lead, "drifted": fell}


def drift_notices(drift: Mapping[str, Drift]) -> dict[str, str]:
    texts = {
        "volume": "There are {value:,} new events, where about {usual:,.0f} are usual. "
        "Check that the export is whole, and holds nothing twice.",
        "unknown_items": "{value:.0%} of the new events are with items that had none before, where "
        "{usual:.0%} is usual. Check that the items' ids are written as they were.",
        "quality": "The lead over the best baseline has fallen to {value:+.0%}, from {usual:+.0%} "
        "in the test of the last full training.",
    }
    return {name: texts[name].format(**each) for name, each in drift.items() if each["drifted"]}


def doubts(drift: Mapping[str, Drift], earlier: Mapping[str, str]) -> dict[str, str]:
    """The drift that keeps a model from going live, until an update of the usual size has none.

    A flood or foreign ids change what is trending. Too few events, or a lead that has shrunk,
    leave the update no worse than the model before it.
    """
    notices, volume = drift_notices(drift), drift["volume"]
    events, usual = volume["value"] or 0, volume["usual"] or FEWEST_EVENTS
    closes = {"volume": events > usual, "unknown_items": True}
    standing = earlier if events < usual / 2 else {}
    return {**standing, **{name: text for name, text in notices.items() if closes.get(name)}}


def doubled_events(log: ExtendedLog) -> int:
    """The late events, if they are too many to be anything but old ones written differently."""
    late = int(log.learned.sizes[NEW] - log.scored.sizes[NEW])
    return late if late > MOST_LATE * log.learned.sizes.sum() else 0


def reasons_to_train(
    data: SplitDataset, doubled: int, lineage: Lineage, has_fallen: bool
) -> Iterator[str]:
    """An update keeps the rankers, the time scales and the choice of what to serve as they are."""
    if (growth := data.sizes.sum() / lineage.events - 1) > MOST_GROWTH:
        yield f"the log has grown by {growth:.0%} since the last"
    window = data.split.window
    if window and lineage.end and (passed := data.end(NEW) - lineage.end) > MOST_WINDOWS * window:
        yield f"the last one's events ended {passed / DAY:.3g} days ago"
    weights = data.schema.weighting.events
    if kinds := [kind for kind in weights if weights[kind] and kind not in lineage.event_kinds]:
        yield f"the ranker has not learned from the events {listing(kinds)}"
    if doubled:
        yield (
            f"{doubled:,} new events lie within the old log, which happens if its times or its "
            "kinds of event are now written differently, and then they count twice"
        )
    if has_fallen:
        yield "the lists have lost their lead over the baselines"


def _share(part: float | None, whole: float | None) -> float | None:
    return float(part / whole) if part is not None and whole else None
