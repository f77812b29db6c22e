"""A verdict from several updates, where one day has too few users for it.

Each score is that of a model on events that it had not seen, so pooling them is honest. A user
may be scored on several days. Scores are therefore summed in groups, by a hash of the user's id,
and the interval resamples the groups. No id is kept.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.split import ENOUGH_USERS
from recsys.evaluation.metrics import NDCG, VERDICT_METRICS
from recsys.evaluation.results import Comparison, Pooled
from recsys.evaluation.uncertainty import intervals, verdict

GROUPS = 4096
"""Several times the users of a full pool, so that few of them share a group."""
MOST_UPDATES = 14
"""Scores from over two weeks of nights ago say little of today's model."""
REMEDY = "Later updates add their users to these."
_KEYS = ("update", "group", "requests")


def with_scores(
    earlier: pa.Table | None,
    update: int,
    user_ids: pa.Array,
    quality: Mapping[str, np.ndarray],
    metric: str = NDCG,
) -> pa.Table:
    """The scores that count now: this update's, and the latest others until there are enough.

    `quality` has each system's `metric` for each of `user_ids`.
    """
    groups = np.array([zlib.crc32(user.encode()) % GROUPS for user in user_ids.to_pylist()], int)
    used, places = np.unique(groups, return_inverse=True)
    keys = np.full(len(used), update), used, np.bincount(places)
    sums = {name: np.bincount(places, values).astype(float) for name, values in quality.items()}
    scores = pa.table(dict(zip(_KEYS, keys, strict=True)) | sums, metadata={"metric": metric})
    if earlier is not None:
        scores = pa.concat_tables([scores, earlier]).combine_chunks()
    ago = update - scores["update"].to_numpy()
    so_far = np.cumsum(np.bincount(ago, scores["requests"].to_numpy()))
    return scores.filter(ago <= min(np.searchsorted(so_far, ENOUGH_USERS), MOST_UPDATES - 1))


def pooled(scores: pa.Table) -> Pooled | None:
    """None if nobody was scored."""
    if not len(scores):
        return None
    used, places = np.unique(scores["group"].to_numpy(), return_inverse=True)
    requests = int(scores["requests"].to_numpy().sum())
    sums = {
        name: np.bincount(places, scores[name].to_numpy()) * len(used) / requests
        for name in scores.column_names[len(_KEYS) :]
    }
    means = {name: float(values.mean()) for name, values in sums.items()}
    rival = max(
        (name for name in sums if name not in ("final", "retrieval")), key=means.__getitem__
    )
    difference = intervals({"": sums["final"] - sums[rival]})[""]
    # The scores of an earlier release do not name theirs.
    metric = (scores.schema.metadata or {}).get(b"metric", NDCG.encode()).decode()
    return {
        "updates": len(pc.unique(scores["update"])),
        "requests": requests,
        "users": len(used),
        "systems": means,
        "comparison": {"baseline": rival, "metric": metric, "difference": difference},
    }


def pooled_verdict(today: Comparison, pool: Pooled | None) -> dict[str, Any]:
    """Today's verdict stands if it is all there is, or if it is `worse`: a break must not wait."""
    if pool is None or pool["requests"] == today["users"] or today["verdict"] == "worse":
        return {}
    lead, label = pool["comparison"], VERDICT_METRICS[pool["comparison"]["metric"]]
    word, sentence = verdict(
        lead["difference"], lead["baseline"], pool["users"], REMEDY, metric=label
    )
    scope = f"With the new events of earlier updates, {pool['updates']} in all"
    return {"verdict": word, "verdict_text": f"{scope}: {sentence[0].lower()}{sentence[1:]}"}
