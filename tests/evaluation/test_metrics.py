import ir_measures
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.data.tasks import Objective
from recsys.evaluation.ground_truth import GroundTruth
from recsys.evaluation.metrics import accuracy, coverage, top
from recsys.evaluation.selection import ValidationSet, blend_of, choose_served, select_main
from recsys.evaluation.uncertainty import intervals, verdict
from recsys.plan import RankingPlan
from tests.logs import examples, histories

ORACLES = {
    "ndcg@10": "nDCG@10",
    "recall@10": "R@10",
    "hit_rate@10": "Success@10",
    "mrr@10": "RR@10",
}
ITEMS = st.integers(0, 25)
USERS = st.tuples(
    st.lists(ITEMS, min_size=1, max_size=10, unique=True),
    st.dictionaries(ITEMS, st.integers(1, 4), min_size=1, max_size=15),
)


def truth_of(grades):
    later = histories([[(item, 0, grade) for item, grade in user.items()] for user in grades])
    return GroundTruth.of(later, histories([[] for _ in grades]), Objective(repeats=True))


@given(st.lists(USERS, min_size=1, max_size=5))
def test_metrics_agree_with_ir_measures(users):
    lists = np.array([items + [-1] * (10 - len(items)) for items, _ in users])
    ours = accuracy(lists, truth_of([grades for _, grades in users]))

    qrels = {str(u): {str(i): g for i, g in user[1].items()} for u, user in enumerate(users)}
    run = {
        str(u): {str(i): -float(n) for n, i in enumerate(user[0])} for u, user in enumerate(users)
    }
    for name, oracle in ORACLES.items():
        for found in ir_measures.iter_calc([ir_measures.parse_measure(oracle)], qrels, run):
            assert ours[name][int(found.query_id)] == pytest.approx(found.value, abs=1e-6)


def test_a_collapsed_model_gets_nothing_from_its_ties():
    rows, truth = np.arange(30)[None], truth_of([{0: 1, 15: 1, 29: 1}])
    lists = top(rows, np.zeros((1, 30)), truth.gains(rows))

    assert accuracy(lists, truth)["hit_rate@10"] == [0]
    assert coverage(lists, 30) == pytest.approx(1 / 3)


@pytest.mark.parametrize(("repeats", "expected"), [(True, {1: 4, 4: 1}), (False, {1: 4})])
def test_only_successes_that_stand_are_answers(repeats, expected):
    later = histories([[(1, 0, 1), (1, 1, 4), (2, 2, 4), (2, 3, -1), (3, 4, 0), (4, 5, 1)]])
    relevant = GroundTruth.of(later, histories([[(4, 0, 1)]]), Objective(repeats=repeats)).relevant

    assert dict(zip(relevant.item, relevant.weight, strict=True)) == expected


def test_intervals_hold_the_true_mean_about_95_times_in_100():
    samples = np.random.default_rng(1).normal(size=(400, 200))
    found = intervals(dict(enumerate(samples))).values()

    assert 0.91 < np.mean([interval["low"] < 0 < interval["high"] for interval in found]) < 0.98


@pytest.mark.parametrize(
    ("low", "high", "users", "word", "advises"),
    [
        (0.01, 0.03, 500, "better", False),
        (-0.03, -0.01, 500, "worse", False),
        (-0.01, 0.03, 500, "unclear", False),
        (-0.01, 0.03, 100, "unclear", True),
        (0.01, 0.03, 12, "unclear", True),
    ],
)
def test_verdict(low, high, users, word, advises):
    difference = {"value": (low + high) / 2, "low": low, "high": high}
    found, sentence = verdict(difference, "trending", users, "Do this.")

    assert (found, "Do this." in sentence) == (word, advises)


@pytest.mark.parametrize(
    ("ranker_skill", "served", "is_best"),
    [(3, "ranker", True), (0.9, "ranker", False), (0.5, "trending", True), (-3, "trending", True)],
)
def test_the_ranker_is_served_unless_a_baseline_clearly_beats_it(ranker_skill, served, is_best):
    rng, users = np.random.default_rng(0), 500
    rows, truth = np.tile(np.arange(40), (users, 1)), truth_of([{7: 1}] * users)
    gains = truth.gains(rows)
    names = ("retrieval", "popular", "trending", "item_knn")
    plan = RankingPlan(sources=(), features=(), scorers=names, baselines=names[1:3])
    simple = rng.normal(size=(users, 40, len(names)))
    simple[..., names.index("trending")] += gains
    simple, gains = simple.reshape(-1, len(names)), gains.ravel()
    validation = ValidationSet(examples(rows, gains, simple), truth, plan)
    scores = rng.normal(size=rows.size) + ranker_skill * gains
    systems = {name: validation.scorer(name) for name in names[:3]} | {"ranker": scores}

    choice = select_main({name: validation.quality(each) for name, each in systems.items()})
    blend = blend_of(plan, choice["name"])

    assert choice["name"] == served
    mixed = validation.measure(blend[0] * scores + simple @ blend[1:])["ndcg@10"]
    assert mixed == pytest.approx(choice["validation"][served])
    assert (choice["validation"][served] == max(choice["validation"].values())) == is_best


@pytest.mark.parametrize(
    ("hits", "lead", "served"), [(400, 10, "ranker"), (400, 80, "rule"), (40, 1, "rule")]
)
def test_a_placement_keeps_a_proven_ranker_against_a_lead_within_noise(hits, lead, served):
    requests = np.arange(1000)
    quality = {"ranker": 1.0 * (requests < hits), "rule": 1.0 * (requests[::-1] < hits + lead)}

    assert choose_served(quality, "rule")["name"] == served


@pytest.mark.parametrize(("factor", "served"), [(1.025, "ranker"), (1.04, "rule")])
def test_a_slight_lead_is_not_followed_however_many_users_share_it(factor, served):
    ranker = np.linspace(0, 0.5, 1000)

    assert choose_served({"ranker": ranker, "rule": factor * ranker}, "rule")["name"] == served
