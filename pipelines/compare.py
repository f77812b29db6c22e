"""`recsys compare`: runs side by side, or the versions of a store over time."""

import heapq
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys.config import load_config
from recsys.config.root import flat_settings
from recsys.errors import InputError
from recsys.evaluation.group_scores import mean_score, paired_difference
from recsys.evaluation.results import ComparedRun, Interval, Overlap, RunComparison
from recsys.pipelines.progress import Progress
from recsys.serving.bundle.manifest import USERS, Manifest, read_manifest
from recsys.serving.engine.rules import check_count
from recsys.serving.registry import store
from recsys.serving.registry.locate import local_copy, locate
from recsys.storage import Location, parse_location

SAMPLED_USERS = 1000
"""Their mean overlap is within about two points of everybody's."""
_DATA = ("events", "users", "items", "first_time", "last_time", "rejected", "digest")


@dataclass(frozen=True)
class _Entry:
    """A run, a bundle or one version of a store. Only a run has its settings."""

    name: str
    bundle: Path
    manifest: Manifest
    metrics: dict[str, Any]
    settings: dict[str, Any] | None = None
    published: str | None = None


def compare(paths: Sequence[str | Location], k: int, progress: Progress) -> RunComparison:
    check_count("-k", k)
    entries = [entry for path in paths for entry in _entries(parse_location(path))]
    if len(entries) < 2 and not any(entry.published for entry in entries):
        raise InputError("There is nothing to compare with. Name two runs or more, or a store.")
    runs = [_summary(entry, entries[0]) for entry in entries]
    return {
        "runs": runs,
        "comparable": not any(run["not_comparable"] for run in runs),
        "settings": _differing([entry.settings for entry in entries]),
        "k": k,
        "overlap": _overlaps(entries, k, progress) if len(entries) > 1 else [],
    }


def _entries(path: Location) -> Iterator[_Entry]:
    bundle = locate(path)
    if (path / store.STATE).is_file():
        for version in store.read_state(path).versions:
            bundle = local_copy(store.folder_of(path, version.number))
            manifest, name = read_manifest(bundle), f"{path}#{version.number}"
            yield _Entry(name, bundle, manifest, manifest.metrics, published=version.published)
        return
    manifest, metrics, config = (
        read_manifest(bundle),
        path / "metrics.json",
        path / "config.toml",
    )
    yield _Entry(
        str(path),
        bundle,
        manifest,
        json.loads(metrics.read_bytes()) if metrics.is_file() else manifest.metrics,
        _settings(config) if config.is_file() else None,
    )


def _summary(entry: _Entry, first: _Entry) -> ComparedRun:
    metrics, why = entry.metrics, why_not_comparable(entry.metrics, first.metrics)
    if _aim(entry) != _aim(first):
        why = "made for different objectives"
    return {
        "name": entry.name,
        "version": entry.manifest.version,
        "created": entry.manifest.created,
        "published": entry.published,
        "has_settings": entry.settings is not None,
        "data": {key: metrics["data"][key] for key in _DATA},
        "window": metrics["window"],
        "users": metrics["users"],
        "systems": metrics["systems"],
        "comparison": metrics["comparison"],
        "verdict": metrics["verdict"],
        "served": metrics["served"]["name"],
        "index_recall": entry.manifest.index.recall,
        "not_comparable": why,
        "validation": _validation(metrics),
        "beside_first": {} if why or entry is first else _differences(metrics, first.metrics),
    }


def _aim(entry: _Entry) -> tuple[object, ...]:
    own = entry.manifest.serving.objective()
    return own.task, own.name if own.kind else None, own.value


def _validation(metrics: dict[str, Any]) -> float | None:
    """A bundle and an older run have only the contenders' figures. An update has no validation."""
    if scores := metrics.get("group_scores", {}).get("validation"):
        return mean_score(scores)
    contenders = {} if "update" in metrics else metrics["served"].get("validation", {})
    return max(contenders.values(), default=None)


def _differences(metrics: dict[str, Any], first: dict[str, Any]) -> dict[str, Interval]:
    ours, theirs = metrics.get("group_scores", {}), first.get("group_scores", {})
    return {name: paired_difference(ours[name], theirs[name]) for name in ours if name in theirs}


def why_not_comparable(one: dict[str, Any], other: dict[str, Any]) -> str | None:
    """None if the figures of both runs come from the same test. Causes come before effects."""

    def differ(part: str, *keys: str) -> bool:
        """An older bundle does not hold the split."""
        ours, theirs = one.get(part), other.get(part)
        return bool(ours and theirs and any(ours.get(key) != theirs.get(key) for key in keys))

    last_days = {(each["data"]["last_time"] or "")[:10] for each in (one, other)}
    ours, theirs = one["data"]["event_weights"], other["data"]["event_weights"]
    is_reweighed = any(ours[kind] != theirs[kind] for kind in ours.keys() & theirs.keys())
    reasons = (
        (
            is_reweighed or differ("data", "value_kind", "rating_scale"),
            "events weighed differently",
        ),
        (len(last_days) > 1, "tested on different days"),
        (differ("data", "digest"), "different events"),
        (one["window"] != other["window"] or differ("split", "method"), "split in a different way"),
        (differ("split", "test_from"), "tested on different days"),
        (differ("split", "horizon_hours"), "judged over different horizons"),
        (one["users"] != other["users"], "tested on different users"),
    )
    return next((reason for holds, reason in reasons if holds), None)


def _settings(path: Location) -> dict[str, Any]:
    """A table such as `features.types` counts key by key."""
    settings: dict[str, Any] = {}
    for name, value in flat_settings(load_config(str(path))).items():
        is_table = isinstance(value, dict)
        settings |= {f"{name}.{key}": value[key] for key in value} if is_table else {name: value}
    return settings


def _differing(settings: list[dict[str, Any] | None]) -> dict[str, list[Any]]:
    known = [each for each in settings if each is not None]
    return {
        key: [(each or {}).get(key) for each in settings]
        for key in dict.fromkeys(key for each in known for key in each)
        if any(each.get(key) != known[0].get(key) for each in known)
    }


def _overlaps(entries: list[_Entry], k: int, progress: Progress) -> list[Overlap]:
    """For each pair, the mean share of a user's list that the other list also holds."""
    sample = sorted({user for entry in entries for user in _sample(entry)})
    with progress.stage("Making lists with each model", len(entries)) as task:
        lists = []
        for entry in entries:
            lists.append(_lists(entry, sample, k))
            task.advance()
    overlaps: list[Overlap] = []
    for first, second in combinations(range(len(entries)), 2):
        a, b = lists[first], lists[second]
        shares = [len(a[u] & b[u]) / max(len(a[u]), len(b[u])) for u in a if u in b]
        share = sum(shares) / len(shares) if shares else None
        overlaps.append({"runs": [first, second], "users": len(shares), "share": share})
    return overlaps


def _sample(entry: _Entry) -> list[str]:
    """The users whose ids hash lowest, so that runs with the same users draw the same ones."""
    with pq.ParquetFile(entry.bundle / USERS) as file:
        batches = file.iter_batches(columns=["user_id"])
        ids = (user for batch in batches for user in batch.column(0).to_pylist())
        return heapq.nsmallest(SAMPLED_USERS, ids, key=lambda user: zlib.crc32(user.encode()))


def _lists(entry: _Entry, users: list[str], k: int) -> dict[str, set[str]]:
    """Of those users whom the model knows."""
    from recsys.serving.bundle.load import open_bundle
    from recsys.serving.recommender import Recommender

    model = Recommender(open_bundle(entry.bundle, entry.manifest))
    table = model.recommend(pa.array(users), k).filter(pc.field("personalized"))
    lists: dict[str, set[str]] = {}
    for user, item in zip(table["user_id"].to_pylist(), table["item_id"].to_pylist(), strict=True):
        lists.setdefault(user, set()).add(item)
    return lists
