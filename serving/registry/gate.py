"""Decides whether a run may go live, from its manifest and the live version's."""

from collections.abc import Iterator
from typing import Any

from recsys.errors import GateError
from recsys.serving.bundle.manifest import Manifest

COLLAPSE = 0.5
"""A figure has collapsed when it is below this share of the live version's."""


def check_gate(new: Manifest, live: Manifest | None) -> None:
    faults = [*_quality(new.metrics), *_recall(new)]
    if live is not None:
        faults += [*_data(new.metrics, live.metrics), *_coverage(new.metrics, live.metrics)]
    if faults:
        lines = "".join(f"\n- {fault}" for fault in faults)
        raise GateError(
            f"The gate refused this run, and the store is as it was:{lines}\n"
            "Look at the run's report.html, or publish it anyway with --force."
        )


def _quality(metrics: dict[str, Any]) -> Iterator[str]:
    if metrics["verdict"] != "worse":
        return
    comparison, pool = metrics["comparison"], metrics.get("update", {}).get("pooled")
    if pool and (pool["comparison"]["difference"]["high"] < 0 or not comparison):
        comparison, quality = pool["comparison"], pool["systems"]
    else:
        quality = {n: each[comparison["metric"]]["value"] for n, each in metrics["systems"].items()}
    baseline, metric, gap = comparison["baseline"], comparison["metric"], comparison["difference"]
    ours, theirs = quality["final"], quality[baseline]
    yield (
        f"It is clearly worse than the baseline {baseline}: {metric} is {ours:.4f} against "
        f"{theirs:.4f} (difference between {gap['low']:+.4f} and {gap['high']:+.4f})."
    )


def _recall(manifest: Manifest) -> Iterator[str]:
    index = manifest.index
    if not round(index.recall, 3) >= round(index.target, 3):
        yield f"Its index has a recall of {index.recall:.3f}, below the target {index.target:.3f}."


def _data(new: dict[str, Any], live: dict[str, Any]) -> Iterator[str]:
    for name in ("events", "users", "items"):
        ours, theirs = new["data"][name], live["data"][name]
        if ours < COLLAPSE * theirs:
            yield f"Its data collapsed: {ours:,} {name}, where the live version has {theirs:,}."


def _coverage(new: dict[str, Any], live: dict[str, Any]) -> Iterator[str]:
    if not new["users"] or not live["users"]:
        return
    ours, theirs = (each["systems"]["final"]["coverage@10"]["value"] for each in (new, live))
    # Fewer test users see fewer items, in the worst case in proportion.
    if ours < COLLAPSE * theirs * min(1, new["users"] / live["users"]):
        yield (
            f"Its coverage collapsed: the lists of {new['users']:,} test users hold {ours:.1%} of "
            f"the catalogue, where the live version's {live['users']:,} held {theirs:.1%}."
        )
