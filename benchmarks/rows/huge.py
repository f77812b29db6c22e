"""`train` on five times the large log's events and users, which is more than fits in its memory."""

from benchmarks.bench import Bench, Result
from benchmarks.rows.scaling import MOST_GIB, described, summary
from benchmarks.table import Line, Target

MOST_GROWTH = 6


def measure(bench: Bench) -> Result:
    return {name: summary(bench.trained(name)[1]) for name in ("huge", "large")}


def lines(result: Result) -> list[Line]:
    huge, large = result["huge"], result["large"]
    work, quality = f"`train` on {huge['events']:,} events", f"NDCG@10 {huge['ndcg']:.4f}"
    beside, peak = f"{large['events']:,} events", {"wall": huge["timing"]["peak_gib"]}
    both = f"{quality}, the smaller log {large['ndcg']:.4f}"
    return [
        Line(work, "s", huge["timing"], beside, large["timing"], Target(most=MOST_GROWTH), both),
        Line(
            f"Peak memory of {work}", "GiB", peak, "the limit", {"wall": MOST_GIB}, Target(most=1)
        ),
    ]


def method(result: Result) -> str:
    return (
        f"`train --set retrieval.epochs=1` on events alone. {described(result['huge'])}. "
        f"{described(result['large'])}. Generating the larger log takes more memory than training."
    )
