import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys.errors import GateError
from recsys.evaluation.drift import Lineage, _quality
from recsys.evaluation.pooling import pooled, pooled_verdict, with_scores
from recsys.evaluation.update_verdict import standing_verdict
from recsys.serving.bundle.manifest import read_manifest
from recsys.serving.registry.gate import check_gate

UNCLEAR = {"users": 20, "verdict": "unclear"}


def pool_of(days):
    return pooled(scores_of(days))


def scores_of(days):
    """Each day is its users, and the final list's lead for each."""
    scores = None
    for number, (users, leads) in enumerate(days, 1):
        quality = {"final": 0.5 + leads, "retrieval": 1 + 0 * leads, "popular": 0.5 + 0 * leads}
        scores = with_scores(scores, number, pa.array(map(str, users), pa.string()), quality)
    return scores


def days_of(lead, days, users=20):
    rng = np.random.default_rng(0)
    return [(range(n * users, (n + 1) * users), rng.normal(lead, 0.1, users)) for n in range(days)]


def test_days_with_too_few_users_give_a_verdict_together():
    days = days_of(0.03, 10)

    pool = pool_of(days)

    assert pool["comparison"]["difference"]["value"] == pytest.approx(np.mean([d[1] for d in days]))
    assert pooled_verdict(UNCLEAR, pool)["verdict"] == "better"
    assert not pooled_verdict(UNCLEAR | {"verdict": "worse"}, pool)
    assert not pooled_verdict(UNCLEAR, pool_of(days[:1]))


def test_scores_in_money_stay_so_through_their_file(tmp_path):
    users, quality = pa.array(map(str, range(40))), {"final": np.ones(40), "popular": np.zeros(40)}
    pq.write_table(with_scores(None, 1, users, quality, "value@10"), tmp_path / "scores")

    pool = pooled(with_scores(pq.read_table(tmp_path / "scores"), 2, users, quality, "value@10"))

    assert pool["comparison"]["metric"] == "value@10"
    assert "the value of a top 10 differs by +1.0" in pooled_verdict(UNCLEAR, pool)["verdict_text"]


def test_users_who_come_every_day_make_it_no_surer():
    [day] = days_of(0.01, 1, users=60)

    once, often = (pool_of([day] * n)["comparison"]["difference"] for n in (1, 10))

    assert often == pytest.approx(once)


def test_only_the_latest_days_count_and_no_more_than_are_needed():
    assert pool_of(days_of(0, 20))["updates"] == 14
    assert pool_of(days_of(0, 5, users=600))["updates"] == 2
    assert pool_of(days_of(0, 1, users=0)) is None


def test_a_lead_that_has_fallen_is_drift():
    lineage = Lineage(events=1, end=None, event_kinds=(), lead=0.2)

    assert _quality(lineage, pool_of(days_of(0.0, 10)))["drifted"]
    assert not _quality(lineage, pool_of(days_of(0.09, 10)))["drifted"]


LOSS = {"update": 0, "users": 200, "baseline": "popular", "final": 0.45, "rival": 0.5}


@pytest.mark.parametrize(
    ("days", "lost_in", "stands"),
    [
        (days_of(0, 1, users=0), 0, True),
        (days_of(0, 20, users=0), 0, True),
        (days_of(0.2, 1, users=20), 0, True),
        (days_of(0, 1, users=40), 0, True),
        (days_of(0.2, 5, users=100) + days_of(0, 1, users=0), 5, True),
        (days_of(0.2, 1, users=40), 0, False),
        (days_of(0, 6, users=40), 0, False),
    ],
    ids=["retry", "retries", "few", "unclear", "older evidence", "a lead", "as many users"],
)
def test_a_loss_stands_until_new_evidence_overturns_it(days, lost_in, stands):
    earlier, today = LOSS | {"update": lost_in}, UNCLEAR | {"users": len(days[-1][0])}

    verdict, loss = standing_verdict(today, scores_of(days), len(days), earlier)

    assert (verdict.get("verdict") == "worse", loss) == (stands, earlier if stands else None)


def test_the_gate_refuses_by_the_pool_on_a_day_without_users(films_run):
    pool, manifest = pool_of(days_of(-0.05, 10)), read_manifest(films_run / "bundle")
    today = {"users": 0, "comparison": None, "verdict": "unclear", "update": {"pooled": pool}}
    metrics = manifest.metrics | today | pooled_verdict(today, pool)

    with pytest.raises(GateError, match="worse than the baseline popular"):
        check_gate(manifest.model_copy(update={"metrics": metrics}), None)
