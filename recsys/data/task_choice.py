"""Decides what a log can teach, from its training and validation periods alone."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np

from recsys.data.context_gain import ContextGain
from recsys.data.details import AMOUNT, CONTEXT, RATING
from recsys.data.histories import Histories
from recsys.data.impressions import clicks, fit_impressions, list_of
from recsys.data.repeats import people_repeat
from recsys.data.split import TRAIN
from recsys.data.tasks import (
    ANY,
    RATING_OBJECTIVE,
    Context,
    Impressions,
    Kind,
    Objective,
    RatingScale,
    Tasks,
    kinds_of,
)
from recsys.data.time_scales import DAY, HOUR

if TYPE_CHECKING:
    from recsys.data.periods import SplitDataset

MOST_KINDS = 6
"""Each costs the ranker features, and a pass over every window."""
FEWEST_EVENTS = 100
"""Of a kind, of ratings or of answered lists in the validation windows, to learn a head from."""
LEAST_GAIN = 0.01
"""Of a context, in nats. That much is an item that is a third likelier in one half of it."""
CLICK_DELAY = HOUR // 2
"""The usual length of a session's pause."""
CLOCK = (
    Context(name="hour", source="hour", size=25),
    Context(name="weekday", source="weekday", size=8),
)
CYCLES: dict[object, int] = {"hour": DAY, "weekday": 7 * DAY}


def choose_tasks(data: "SplitDataset") -> Tasks:
    periods, last = data.split.period, data.split.validation[-1]
    log, is_held = data.sample_until(last), periods[periods <= last] > TRAIN
    kinds, ratings = _kinds(data, log), _rating_scale(data, log, is_held)
    impressions, clicked = _impressions(data, log, is_held)
    single = [data.schema.kinds[code - 1] for code in _positive_codes(log)] if not kinds else []
    plain = Objective(
        name=single[0] if single and single[0] != RATING_OBJECTIVE else ANY,
        task="shown" if impressions else "catalogue",
        repeats=data.repeats,
    )
    objectives = [plain, *_kind_objectives(data, kinds, log, is_held, clicked)]
    if ratings:
        objectives.append(Objective(name=RATING_OBJECTIVE, task="rating"))
    return Tasks(
        objectives=_own_first(data, objectives),
        kinds=kinds,
        context=tuple(_useful_context(data, log, is_held)),
        ratings=ratings,
        impressions=impressions,
    )


def _positive_codes(log: Histories) -> list[int]:
    """The most frequent first."""
    counts = np.bincount(kinds_of(log)[log.weight > 0], minlength=1)
    return [code for code in np.argsort(-counts, kind="stable").tolist() if code and counts[code]]


def _kinds(data: "SplitDataset", log: Histories) -> tuple[Kind, ...]:
    """From the weakest to the strongest; none if there is only one."""
    names, weights = data.schema.kinds, data.schema.weighting.events
    wanted, codes = data.config.objective.event, _positive_codes(log)
    if wanted in names and names.index(wanted) + 1 not in codes:
        codes.append(names.index(wanted) + 1)
    kinds = [Kind(name=names[n - 1], code=n, weight=weights.get(names[n - 1], 1)) for n in codes]
    strongest = max(kinds, key=lambda kind: kind.weight, default=None)
    kinds.sort(key=lambda kind: kind.name != wanted and kind is not strongest)
    return tuple(sorted(kinds[:MOST_KINDS], key=lambda kind: kind.weight)) if kinds[1:] else ()


def _kind_objectives(
    data: "SplitDataset",
    kinds: tuple[Kind, ...],
    log: Histories,
    is_held: np.ndarray,
    clicked: Histories | None,
) -> Iterator[Objective]:
    """The strongest kind gets one however rare it is, since a business asks for its verdict."""
    schema, split = data.schema, data.split
    weights = [schema.weighting.events.get(name, 1) for name in schema.kinds]
    for kind in kinds:
        is_own = (kinds_of(log) == kind.code) & (log.weight > 0)
        is_wanted = kind.name == data.config.objective.event or kind.weight == kinds[-1].weight
        if kind.name in (ANY, RATING_OBJECTIVE):
            continue
        if is_wanted or (is_own & is_held).sum() >= FEWEST_EVENTS:
            stronger = [code for code, weight in enumerate(weights, 1) if weight > kind.weight]
            unnamed = [0] if kind.weight <= 1 else []
            in_lists = clicked is not None and (
                np.isin(log.keys()[is_own & is_held], clicked.keys()).sum() >= FEWEST_EVENTS
            )
            window = None if split.is_by_session else split.window
            yield Objective(
                name=kind.name,
                task="shown" if in_lists else "catalogue",
                kind=kind.code,
                seen_kinds=(*unnamed, kind.code, *stronger),
                repeats=people_repeat(log.select(is_own & ~is_held), window),
            )


def _own_first(data: "SplitDataset", objectives: list[Objective]) -> tuple[Objective, ...]:
    settings = data.config.objective
    own = next((each for each in objectives if each.name == settings.event), objectives[0])
    value_in: Literal["events", "items"] = "events" if AMOUNT in data.sample.details else "items"
    valued = own.model_copy(update={"value": settings.value, "value_in": value_in})
    return valued, *(each for each in objectives if each is not own)


def _rating_scale(data: "SplitDataset", log: Histories, is_held: np.ndarray) -> RatingScale | None:
    scale, ratings = data.schema.weighting.rating_scale, log.details.get(RATING)
    if scale is None or ratings is None or np.isfinite(ratings[is_held]).sum() < FEWEST_EVENTS:
        return None
    mean, spread = float(np.nanmean(ratings, dtype=float)), float(np.nanstd(ratings, dtype=float))
    return RatingScale(low=scale[0], high=scale[1], mean=mean, spread=spread) if spread else None


def _impressions(
    data: "SplitDataset", log: Histories, is_held: np.ndarray
) -> tuple[Impressions | None, Histories | None]:
    """If the validation windows have enough lists with a choice. Also the chosen impressions."""
    last, weighting = data.split.validation[-1], data.schema.weighting
    if not data.split.cuts or data.sample_shown is None:
        return None, None
    # Where each row says whether it was chosen, no other row answers it.
    delay = 0 if weighting.flags or weighting.value_kind == "sign" else CLICK_DELAY

    def answered(shown: Histories, log: Histories) -> tuple[Histories, np.ndarray]:
        shown = shown.select(shown.time <= data.end(last))
        return shown, np.isin(np.arange(len(shown.item)), clicks(shown, log, delay)[0])

    shown, is_chosen = answered(data.sample_shown, log)
    lists, is_late = list_of(shown), shown.time > data.end(TRAIN)
    if len(np.intersect1d(lists[is_late & is_chosen], lists[~is_chosen])) < FEWEST_EVENTS:
        return None, None
    logs = (answered(each.shown, each.until(last).log) for each in data.shards if each.shown)
    return fit_impressions(logs, len(data.items), delay), shown.select(is_chosen)


def _useful_context(data: "SplitDataset", log: Histories, is_held: np.ndarray) -> Iterator[Context]:
    """A column that says nothing would only add noise, and time."""
    schema, is_positive = data.schema, log.weight > 0
    tried = [Context(name=c.name, source=n, size=c.size) for n, c in enumerate(schema.context)]
    if schema.timed and not schema.time_format.counter:
        taken = {each.name for each in tried}
        tried += [
            c.model_copy(update={"name": f"{c.name} of the time"}) if c.name in taken else c
            for c in CLOCK
        ]
    if not tried:
        return
    gain = ContextGain(log, is_positive & ~is_held, is_positive & is_held)
    first, last = np.full((2, len(data.items)), [[log.time.max()], [log.time.min()]])
    np.minimum.at(first, log.item, log.time)
    np.maximum.at(last, log.item, log.time)
    for context in tried:
        # An article that lived for one morning is not one of mornings.
        has_lasted = (last - first >= CYCLES.get(context.source, 0))[log.item]
        codes = context.codes(log.details.get(CONTEXT), log.time)
        if gain(context, codes * has_lasted) >= LEAST_GAIN:
            yield context
