"""Lists for all users of the large log, beside implicit's ALS."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from scipy.sparse import csr_matrix, save_npz

from benchmarks.bench import Bench, Result, recsys
from benchmarks.peers.environments import run_peer
from benchmarks.stopwatch import rate
from benchmarks.table import Line, Target, number

STAGES = {"final": ("both stages", 12), "retrieval": ("`--stage retrieval`", 12)}


def measure(bench: Bench) -> Result:
    run, trained = bench.trained("large")
    folder, metrics = bench.folder("lists"), trained["metrics"]
    ours = {}
    for stage in STAGES:
        out = folder / f"{stage}.parquet"
        timing = recsys("recommend", run, "--stage", stage, "--out", out)
        ranks = pyarrow.parquet.read_table(out, columns=["rank"])["rank"].to_numpy()
        ours[stage] = {
            "timing": timing,
            "users": int((ranks == 1).sum()),
            "ndcg": metrics["systems"][stage]["ndcg@10"]["value"],
        }
    matrix = _matrix(bench.log("large"))
    save_npz(folder / "matrix.npz", matrix, compressed=False)
    users, filter_seen = bench.size(4000, 400), not metrics["repeats"]
    return {
        "ours": ours,
        "peer": run_peer(bench, "als", folder, users=users, filter_seen=filter_seen),
        "items": matrix.shape[1],
        "filter_seen": filter_seen,
        "index": metrics["index"],
        "served": metrics["served"]["name"],
    }


def _matrix(log: Path) -> csr_matrix:
    """Users by items, counting events."""
    names = ["user_id", "item_id"]
    options = pyarrow.csv.ConvertOptions(
        include_columns=names, column_types=dict.fromkeys(names, pa.string())
    )
    events = pyarrow.csv.read_csv(log, convert_options=options)
    places = [events[name].combine_chunks().dictionary_encode().indices for name in names]
    return csr_matrix((np.ones(len(events), np.float32), tuple(map(np.asarray, places))))


def lines(result: Result) -> list[Line]:
    peer, index = result["peer"], result["index"]
    return [
        Line(
            f"Lists for {ours['users']:,} users, {STAGES[stage][0]}",
            "users/s",
            rate(ours["users"], ours["timing"]),
            "implicit ALS",
            peer["rates"][peer["best"]],
            Target(least=STAGES[stage][1]),
            f"NDCG@10 {ours['ndcg']:.4f}, index recall {index['recall']:.3f}",
            index["recall"] >= index["target"],
        )
        for stage, ours in result["ours"].items()
    ]


def method(result: Result) -> str:
    peer, final = result["peer"], result["ours"]["final"]
    return (
        f"Ten items each from the {result['items']:,} in the large log, with seen items "
        f"{'left out' if result['filter_seen'] else 'kept'} on both sides, which is our default "
        f"for this log. Ours is the whole command, from start-up to a Parquet file, at a peak of "
        f"{number(final['timing']['peak_gib'])} GiB. It serves `{result['served']}`, and its "
        f"NDCG@10 is that of the run's test window. ALS (implicit {peer['version']}, 64 factors) "
        f"is timed in `recommend` alone, on {peer['users']:,} random users, with the fastest of "
        f"{len(peer['rates'])} ways to use the cores ({peer['best']}). It scores every item "
        "however well it is fitted, so it is fitted for one iteration and has no quality figure."
    )
