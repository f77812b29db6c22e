"""Each stage of `train` on the large log, beside a tenth of the events and users."""

import math

from benchmarks.bench import Bench, Result
from benchmarks.stopwatch import quotient
from benchmarks.table import Line, Target, figure, markdown, number

MOST_GROWTH, MOST_GIB = 12, 4
PHASES = {"retrieval": "train", "roll_forward": "roll_forward", "update": "update"}
"""The stages that train retrieval, and what the curve calls them."""


def measure(bench: Bench) -> Result:
    return {name: summary(bench.trained(name)[1]) for name in ("large", "tenth")}


def summary(trained: Result) -> Result:
    metrics, curves = trained["metrics"], trained["metrics"]["curves"]
    phases = [point["phase"] for point in curves["retrieval"]]
    repeats = {stage: (phases.count(phase), "epoch") for stage, phase in PHASES.items()}
    repeats["ranker"] = (len(curves["ranker"]), "epoch")
    repeats["candidates"] = (metrics["split"]["validation_windows"], "window")
    return {
        "timing": trained["timing"],
        "revision": trained["revision"],
        "seconds": metrics["seconds"],
        "repeats": repeats,
        "recall": metrics["index"]["recall"],
        "recall_target": metrics["index"]["target"],
        "ndcg": metrics["systems"]["final"]["ndcg@10"]["value"],
        **{name: metrics["data"][name] for name in ("events", "users", "items")},
    }


def _once(run: Result, stage: str) -> float:
    """The seconds of a stage, or of one of its epochs or windows."""
    count, _ = run["repeats"].get(stage, (1, None))
    return run["seconds"].get(stage, math.nan) / max(count, 1)


def _growth(result: Result) -> dict[str, float]:
    large, tenth = result["large"], result["tenth"]
    return {s: quotient(_once(large, s), _once(tenth, s)) for s in large["seconds"]}


def lines(result: Result) -> list[Line]:
    large, tenth, growth = result["large"], result["tenth"], _growth(result)
    worst = max((stage for stage in growth if not math.isnan(growth[stage])), key=growth.get)
    return [
        Line(
            f"The stage of `train` that grows most: `{worst}`",
            "s",
            {"wall": _once(large, worst)},
            "a tenth of the log",
            {"wall": _once(tenth, worst)},
            Target(most=MOST_GROWTH),
            f"index recall {large['recall']:.3f}, a tenth {tenth['recall']:.3f}",
            large["recall"] >= large["recall_target"],
        ),
        Line(
            "Peak memory of `train`",
            "GiB",
            {"wall": large["timing"]["peak_gib"]},
            "the limit",
            {"wall": MOST_GIB},
            Target(most=1),
        ),
    ]


def _cell(run: Result, stage: str) -> str:
    count, unit = run["repeats"].get(stage, (1, None))
    seconds = number(_once(run, stage))
    return f"{seconds} for each of {count} {unit}s" if count > 1 else seconds


def described(run: Result) -> str:
    return (
        f"{run['events']:,} events, {run['users']:,} users and {run['items']:,} items took "
        f"{figure(run['timing'], 's')} and {number(run['timing']['peak_gib'])} GiB, for an "
        f"NDCG@10 of {run['ndcg']:.4f} (revision {run['revision']})"
    )


def method(result: Result) -> str:
    large, tenth = result["large"], result["tenth"]
    stages = [
        [f"`{stage}`", _cell(large, stage), _cell(tenth, stage), number(growth)]
        for stage, growth in _growth(result).items()
    ]
    return (
        f"`train --set retrieval.epochs=1` on events alone. {described(large)}. "
        f"{described(tenth)}. Both logs draw on a catalogue of one size; items without an event "
        "are not counted. Stages are in wall seconds, for one epoch or window where they have "
        f"several.\n\n{markdown(['Stage', 'Large log', 'A tenth', 'Ratio'], stages)}"
    )
