"""`recsys evaluate`: a trained model, the baselines and other systems, on later events."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from recsys.data.dataset import Events
from recsys.data.histories import NO_TIME, Histories
from recsys.data.impressions import impressions_of, with_attention
from recsys.data.overlap import already_stored
from recsys.data.time_scales import HOUR
from recsys.errors import InputError
from recsys.evaluation import other_systems
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.later import MOST_USERS, later_holdout
from recsys.evaluation.results import Interval, LaterEvaluation, ListFaults, OtherSystem
from recsys.evaluation.scenarios import HeldOutLog
from recsys.evaluation.uncertainty import verdict
from recsys.ingest.ranked_lists import read_ranked_lists
from recsys.ingest.read import TableInput, read_later_log
from recsys.ingest.rejections import STRAY
from recsys.ingest.stray_times import strays_beside
from recsys.messages import listing, quoted
from recsys.pipelines.progress import Progress
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.manifest import Manifest, ServingConfig, read_manifest
from recsys.serving.registry.locate import locate
from recsys.storage import Location

if TYPE_CHECKING:
    from recsys.serving.engine.catalogue import Catalogue
    from recsys.serving.engine.service import Service

_REMEDY = "Give events of more days."
_NOT_LATER = "not after training"
_NOTHING_LATER = (
    "There are no events after the last one that the model was trained on. "
    "Give later events: earlier ones would flatter it."
)
_WHOLE_LISTS = (
    "Whole lists are scored by what was clicked, which favours whatever was shown most. To score "
    "within the lists that were shown, give their impressions too, and no other system's lists."
)


def evaluate(
    run: str | Location, events: TableInput, lists: Mapping[str, TableInput], progress: Progress
) -> LaterEvaluation:
    """`lists` holds other systems' recommendations, by a name for each."""
    folder = locate(run)
    manifest = read_manifest(folder)
    ours = {"final", "retrieval", *manifest.serving.plans["rank"].scorers}
    if taken := ours & lists.keys():
        raise InputError(
            f"{listing(taken)} is one of our own systems. Give the lists another name."
        )
    with progress.stage("Reading"):
        read = _read_later(events, manifest, Forgotten.read(folder))
        others = {name: read_ranked_lists(data, manifest.data) for name, data in lists.items()}
    with progress.stage("Loading the model"):
        from recsys.evaluation.comparison import compare
        from recsys.evaluation.scoring import score
        from recsys.serving.bundle.load import open_bundle
        from recsys.serving.engine.pipeline import RecommendationPipeline
        from recsys.serving.engine.refresh import catalogue_of
        from recsys.serving.engine.rules import Rules
        from recsys.serving.engine.service import Service

        bundle = open_bundle(folder, manifest)
        service = Service(bundle, RecommendationPipeline(catalogue_of(bundle), Rules()))
    is_of_shown = manifest.serving.objective().task == "shown"
    holdout, catalogue, item_ids, known = _holdout(service, read, is_of_shown and not others)
    user_ids, pipeline = (
        read.user_ids.take(holdout.users),
        RecommendationPipeline(catalogue, Rules()),
    )
    with progress.stage("Scoring", len(holdout)) as task:
        scored = score(lambda _: pipeline, holdout, task.advance)
    result = compare(scored, holdout, service.catalogue, _REMEDY)
    notices = [*read.notices, *_method_notices(read, manifest.serving)]
    if is_of_shown and holdout.requests.candidates is None:
        notices.append(_WHOLE_LISTS)
    if len(holdout) < len(read.user_ids):
        notices.append(
            f"{len(holdout):,} of the file's {len(read.user_ids):,} users were scored: those whom "
            f"the model knows and who had positive feedback, and at most {MOST_USERS:,}."
        )
    rejected = read.rejected | ({_NOT_LATER: known} if known else {})
    later: LaterEvaluation = {
        "window": "later",
        **result,
        "served": manifest.metrics["served"],
        "rejected": rejected,
        "notices": notices,
        "lists": {},
    }
    users_of_item = np.rint(np.expm1(service.catalogue.item_scores("popular")))
    for name, other in others.items():
        rows, faults = other_systems.align(other.table, user_ids, item_ids, len(service.catalogue))
        figures, lead = other_systems.measure(
            rows, scored.lists["final"], holdout.truth, users_of_item
        )
        later["systems"][name] = figures
        later["lists"][name] = _beside(name, lead, faults, len(holdout))
        notices += [*other.notices, *_fault_notices(name, faults, len(holdout))]
    if not others:
        del later["lists"]
    return later


def _read_later(data: TableInput, manifest: Manifest, forgotten: Forgotten) -> Events:
    """The events that an update would be tested on."""
    events = forgotten.removed_from(read_later_log(data, manifest.data, new_kinds=True).events)
    if events.time is not None and (end := manifest.serving.end) is not None:
        is_early = events.time <= end
        is_stray = strays_beside(events.time, manifest.metrics["data"]) & ~is_early
        # Nothing is learned here, so events that all lie far out do no harm.
        is_stray &= not (is_early | is_stray).all()
        counts = {_NOT_LATER: int(is_early.sum()), STRAY: int(is_stray.sum())}
        rejected = events.rejected | {reason: count for reason, count in counts.items() if count}
        events = replace(events.take(~is_early & ~is_stray), rejected=rejected)
    if not len(events):
        raise InputError(_NOTHING_LATER)
    return events


def _method_notices(events: Events, model: ServingConfig) -> Iterator[str]:
    if model.end is not None and events.time is None:
        yield (
            "Without times, nothing shows that these events came after training. Those that "
            "repeat the end of a user's history are left out."
        )
    if model.by_session:
        yield "Each session is judged on its next events, from one random point in it."
    elif model.horizon and model.end and events.time is not None:
        span = events.time.max() - model.end
        if span > 2 * model.horizon:
            yield (
                f"The lists are made for the next {model.horizon / HOUR:.3g} hours, and these "
                f"events go on for {span / HOUR:,.0f}."
            )


def _beside(name: str, lead: Interval, faults: ListFaults, users: int) -> OtherSystem:
    word, sentence = verdict(lead, name, users, _REMEDY, rival=quoted(name))
    return {**faults, "difference": lead, "verdict": word, "verdict_text": sentence}


def _fault_notices(name: str, faults: ListFaults, users: int) -> list[str]:
    said = {
        f"Of the {users:,} scored users, those without a list, who score zero": faults[
            "missing_users"
        ],
        "Places that repeat an item of their list, and count as misses": faults["repeated_items"],
        "Places with an item that our model does not know": faults["unknown_items"],
        "Users with two items of one rank, which are taken in the file's order": faults[
            "users_with_tied_ranks"
        ],
    }
    return [
        f"Lists {quoted(name)}. {what}: "
        f"{found['count']:,}, such as {listing(found['examples'][:5])}."
        for what, found in said.items()
        if found["count"]
    ]


def _holdout(
    service: "Service", events: Events, by_shown_lists: bool
) -> tuple[Holdout, "Catalogue", pa.Array, int]:
    """The scored users, their catalogue, each row's id, and how many events the model has had."""
    rows = service.catalogue.rows_of(events.item_ids.to_pylist())
    # An item that the model does not know is still relevant, and one that every system misses.
    item_ids = pa.concat_arrays([service.catalogue.ids, events.item_ids.filter(rows < 0)])
    rows[rows < 0] = len(service.catalogue) + np.arange((rows < 0).sum())
    config, known = service.bundle.manifest.serving, service.requests(events.user_ids)
    times = np.full(len(events), NO_TIME) if events.time is None else events.time
    columns = rows[events.item], times, events.weight
    told = Histories.pack(len(known), events.user, *columns, details=events.details)
    later, stored = told.without_neutral(), 0
    if config.end is None or events.time is None:
        is_stored = already_stored(known.histories, later)
        if len(is_stored) and is_stored.all():
            raise InputError(_NOTHING_LATER)
        later, stored = later.select(~is_stored), int(is_stored.sum())
    whole = known.histories.extended(later, config.end)
    is_later = whole.later_events() < (whole.lengths - known.histories.lengths)[whole.owner]
    users = replace(known, histories=whole)
    catalogue, facts = service.catalogue, config.tasks.impressions
    if by_shown_lists and facts:
        shown, start = with_attention(impressions_of(told), facts), np.array([config.end])
        own = (known.shown or Histories.empty(len(known))).extended(shown, config.end)
        log = replace(users, shown=own), is_later, start, len(catalogue)
        lists = HeldOutLog(*log, config.tasks, MOST_USERS).shown_lists(config.objective())
        if len(lists):
            exposure = catalogue.model.exposure.with_events(shown, later, facts)
            features = service.bundle.manifest.data.item_features
            catalogue = catalogue.extended(item_ids[len(catalogue) :], features)
            lists = lists.take(lists.one_for_each_user())
            return lists, replace(catalogue, exposure=exposure), item_ids, stored
    holdout = later_holdout(users, is_later, len(catalogue), config, config.objective())
    return holdout, catalogue, item_ids, stored
