"""What people look at to get a feel for a model: sample lists, the Projector, and HParams."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recsys.callbacks.writing import summaries
from recsys.callbacks.writing.events import EventWriter, escape_markdown
from recsys.callbacks.writing.projector import write_projection
from recsys.config.root import flat_settings
from recsys.data.arrays import find, pair_keys
from recsys.data.event_kinds import event_names
from recsys.data.periods import SplitDataset
from recsys.evaluation.group_scores import mean_score
from recsys.evaluation.metrics import NDCG, RECALL, K
from recsys.evaluation.results import NamedItem, OwnItems, RunMetrics, Sample
from recsys.pipelines.reporting import objectives
from recsys.pipelines.training.board import Board
from recsys.serving.engine.rules import ListOptions
from recsys.serving.engine.service import Service

SAMPLE_USERS, SHOWN_EVENTS = 5, 8
"""As much as a reader takes in at a glance."""
MEASURED_USERS = 1000
"""Their lists give a share to within about three points. More would slow a daily update."""
PROJECTED_ITEMS = 5000
"""With more, the Projector would sample them for UMAP."""
VALIDATION = f"validation/{NDCG}"
"""The one figure that a run has in common with the trials of a search."""


def describe_lists(data: SplitDataset, service: Service) -> dict[str, Any]:
    """The part of `metrics.json` that says what users will get."""
    facts = {"samples": _sample_lists(data, service), "newcomers": _newcomers(data)}
    own = service.pipeline.objective
    may_repeat = own.repeats or own.seen_kinds
    return facts | ({"own_items": _own_items(data, service)} if may_repeat else {})


def _own_items(data: SplitDataset, service: Service) -> OwnItems:
    ids = data.users.column(0).take(data.active(data.last, MEASURED_USERS)).combine_chunks()
    requests = service.requests(ids)
    found = service.recommend(requests, ListOptions(K))
    rows = service.catalogue.rows_of(found.lines["item_id"].to_pylist())
    is_own = find(np.sort(requests.histories.keys()), pair_keys(found.request, rows))[1]
    return {
        "users": len(ids),
        "places": float(is_own.sum()) / max(len(is_own), 1),
        "nothing_new": 1 - len(np.unique(found.request[~is_own])) / len(ids),
    }


def _newcomers(data: SplitDataset) -> int:
    earlier, ever = data.shards.users_met(data.last - 1), data.shards.users_met(data.last)
    return int((ever & ~earlier & ~data.has_features).sum())


def _sample_lists(data: SplitDataset, service: Service) -> list[Sample]:
    """A few users drawn at random, from those with three events or more if there are any."""
    users = data.active(data.last, 100)
    users = users[np.argsort(data.sample.lengths[users] < 3, kind="stable")][:SAMPLE_USERS]
    ids = data.users.column(0).take(users).combine_chunks()
    requests = service.requests(ids)
    lists = service.pipeline.lists(requests, ListOptions(K))
    samples: list[Sample] = []
    for place, user in enumerate(ids.to_pylist()):
        events = requests.histories.take(np.array([place]))
        latest = events.select(events.last_of_each_item()).latest(SHOWN_EVENTS)
        kinds = event_names(latest, data.schema)
        real = lists["request"] == place
        rows = lists["row"][real]
        named = zip(_named(data, rows), lists["score"][real], rows.tolist(), strict=True)
        samples.append(
            {
                "user_id": user,
                "history": [
                    {**item, "event": kind}
                    for item, kind in zip(_named(data, latest.item), kinds, strict=True)
                ],
                "recommended": [
                    {**item, "score": float(score), "again": row in events.item}
                    for item, score, row in named
                ],
            }
        )
    return samples


def log_summaries(board: Board, data: SplitDataset, service: Service, metrics: RunMetrics) -> None:
    """Like all logging, this never raises."""
    writer = board.writer("summary")
    with writer.notices.catching("the run's summary"):
        writer.text("1. Verdict", "\n\n".join(map(escape_markdown, _verdicts(metrics))))
        board.log_served(metrics)
        for place, sample in enumerate(metrics["samples"], 1):
            writer.text(f"sample_lists/{place}", _markdown(sample))
    with writer.notices.catching("HParams"):
        log_hparams(writer, flat_settings(data.config), _figures(metrics))
    with writer.notices.catching("the Projector"):
        catalogue = service.catalogue
        rows = np.argsort(-catalogue.item_scores("popular"), kind="stable")[:PROJECTED_ITEMS]
        write_projection(writer, "items", catalogue.vectors(rows), _labels(data, rows))
    board.log_skipped()


def _verdicts(metrics: RunMetrics) -> Iterator[str]:
    yield f"{metrics['verdict_text']} {metrics['served']['text']}"
    yield from (f"{name}: {line}" for name, line in objectives.facts(metrics).items())
    for name, _, _, result in objectives.others(metrics):
        yield f"{name}: {result['verdict_text']} {result['served']['text']}"


def _named(data: SplitDataset, rows: np.ndarray) -> list[NamedItem]:
    items = data.items.take(pa.array(rows, pa.int64()))
    titles = items[data.schema.title].to_pylist() if data.schema.title else [None] * len(rows)
    ids = items.column(0).to_pylist()
    return [{"item_id": id_, "title": title} for id_, title in zip(ids, titles, strict=True)]


def _markdown(sample: Sample) -> str:
    def cell(items: list[NamedItem], place: int) -> str:
        if place >= len(items):
            return ""
        name, event = items[place]["title"] or items[place]["item_id"], items[place].get("event")
        return escape_markdown(f"{event}: {name}" if event else str(name))

    history, recommended = sample["history"][::-1], sample["recommended"]
    lines = [f"User {escape_markdown(sample['user_id'])}", ""]
    lines += ["| History, latest first | Recommended |", "|---|---|"]
    places = range(max(len(history), len(recommended)))
    return "\n".join(lines + [f"| {cell(history, n)} | {cell(recommended, n)} |" for n in places])


def _labels(data: SplitDataset, rows: np.ndarray) -> dict[str, list[Any]]:
    named, items = _named(data, rows), data.items.take(rows)
    labels = {"title": [item["title"] or item["item_id"] for item in named]}
    labels["item_id"] = [item["item_id"] for item in named]
    for feature in data.schema.item_features:
        if feature.type in ("category", "list") and feature.name not in labels:
            cells = items[feature.name].to_pylist()
            labels[feature.name] = [", ".join(c) if isinstance(c, list) else c or "" for c in cells]
    return labels


def log_hparams(
    writer: EventWriter, settings: Mapping[str, Any], figures: Mapping[str, float | None]
) -> None:
    """A row of the HParams table. `recsys board` chooses the columns."""
    writer.summary(summaries.summary([summaries.hparams(dict(_cells(settings)))]))
    writer.scalars({tag: value for tag, value in figures.items() if value is not None}, 0)


def _figures(metrics: RunMetrics) -> dict[str, float | None]:
    figures = {
        f"{system}/{metric}": metrics["systems"][system][metric]["value"]
        for system in ("final", "retrieval")
        for metric in (NDCG, RECALL)
    }
    if comparison := metrics["comparison"]:
        figures[f"best_baseline/{NDCG}"] = metrics["systems"][comparison["baseline"]][NDCG]["value"]
    if scores := metrics.get("group_scores"):
        figures[VALIDATION] = mean_score(scores["validation"])
    return figures | {"index/recall": metrics["index"]["recall"]}


def _cells(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A cell takes a number or a short text, so each entry of a table gets its own.

    >>> dict(_cells({"weights": {"view": 1}, "ignore": ["a", "b"], "dim": None}))
    {'weights.view': 1, 'ignore': 'a, b', 'dim': 'unset'}
    """
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield prefix + name, ", ".join(map(str, value)) or "none"
        else:
            yield prefix + name, "unset" if value is None else value
