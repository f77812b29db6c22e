"""Decides whether a run may go live, from its manifest and the live version's."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from typing_extensions import TypedDict

from recsys.errors import GateError
from recsys.serving.bundle.manifest import Manifest

COLLAPSE = 0.5
"""A figure has collapsed when it is below this share of the live version's."""
_COUNTED = {"events": "events", "successes": "positive events", "users": "users", "items": "items"}

Metrics = Mapping[str, Any]


class Loss(TypedDict):
    """The test that gave the verdict `worse`."""

    update: int
    """The number of its update, or 0 for the full training."""
    users: int
    baseline: str
    final: float
    rival: float
    """The final list's figure and the baseline's: NDCG@10, or the value if the run has one."""
    low: float
    high: float
    """The interval of their difference."""


class Coverage(TypedDict):
    """The share of the catalogue that the lists of one test's users held."""

    users: int
    share: float


def check_gate(new: Manifest, live: Manifest | None) -> None:
    faults = [*_quality(new), *_recall(new), *_events(new.metrics, live)]
    if live is not None:
        faults += [*_data(new.metrics, live.metrics), *_coverage(new.metrics, live.metrics)]
    if faults:
        lines = "".join(f"\n- {fault}" for fault in faults)
        raise GateError(
            f"The gate refused this run, and the store is as it was:{lines}\n"
            "Look at the run's report.html, or publish it anyway with --force."
        )


def loss_of(metrics: Metrics) -> Loss | None:
    """None unless the verdict is `worse`."""
    update = metrics.get("update", {})
    if metrics["verdict"] != "worse" or update.get("loss"):
        return update.get("loss")
    comparison, users, pool = metrics["comparison"], metrics["users"], update.get("pooled")
    if pool and (pool["comparison"]["difference"]["high"] < 0 or not comparison):
        comparison, users, quality = pool["comparison"], pool["requests"], pool["systems"]
    else:
        quality = {n: each[comparison["metric"]]["value"] for n, each in metrics["systems"].items()}
    return {
        "update": update.get("number", 0),
        "users": users,
        "baseline": comparison["baseline"],
        "final": quality["final"],
        "rival": quality[comparison["baseline"]],
        "low": comparison["difference"]["low"],
        "high": comparison["difference"]["high"],
    }


def coverage_tests(metrics: Metrics) -> list[Coverage]:
    """A run's own test and, for an update, the earlier ones that had over twice as many users."""
    users, earlier = metrics["users"], metrics.get("update", {}).get("earlier_coverage", [])
    tests = [test for test in earlier if test["users"] > 2 * users]
    if users:
        tests.append({"users": users, "share": metrics["systems"]["final"]["coverage@10"]["value"]})
    return tests


def _quality(manifest: Manifest) -> Iterator[str]:
    if loss := loss_of(manifest.metrics):
        metric = "value@10" if manifest.serving.objective().value else "ndcg@10"
        yield (
            "It is clearly worse than the baseline {baseline}: {metric} is {final:.4f} against "
            "{rival:.4f} (difference between {low:+.4f} and {high:+.4f})."
        ).format(**loss, metric=metric)


def _recall(manifest: Manifest) -> Iterator[str]:
    index = manifest.index
    if not round(index.recall, 3) >= round(index.target, 3):
        yield f"Its index has a recall of {index.recall:.3f}, below the target {index.target:.3f}."


def _events(new: Metrics, live: Manifest | None) -> Iterator[str]:
    """A doubt that the live version has too was accepted, by `--force`."""
    update, accepted = new.get("update", {}), live.metrics.get("update", {}) if live else {}
    for name, doubt in update.get("doubts", {}).items():
        if doubt != accepted.get("doubts", {}).get(name):
            yield f"It has learned from events that drifted far. {doubt}"
    if (doubled := update.get("doubled_events", 0)) > accepted.get("doubled_events", 0):
        yield f"It may count {doubled:,} events twice. Train in full."


def _data(new: Metrics, live: Metrics) -> Iterator[str]:
    for key, name in _COUNTED.items():
        ours, theirs = new["data"][key], live["data"][key]
        if ours < COLLAPSE * theirs:
            yield f"Its data collapsed: {ours:,} {name}, where the live version has {theirs:,}."


def _coverage(new: Metrics, live: Metrics) -> Iterator[str]:
    tests, standards = coverage_tests(new), coverage_tests(live)
    if standards and not tests:
        yield "It was tested on no users, unlike the live version, so its lists may be anything."
    for ours, theirs in product([test for test in tests if test not in standards], standards):
        # Fewer test users see fewer items, in the worst case in proportion.
        if ours["share"] < COLLAPSE * theirs["share"] * min(1, ours["users"] / theirs["users"]):
            yield (
                f"Its coverage collapsed: the lists of {ours['users']:,} test users hold "
                f"{ours['share']:.1%} of the catalogue, where the live version's "
                f"{theirs['users']:,} held {theirs['share']:.1%}."
            )
            return
