"""Every feature's value, worked out by hand for the first user of `worked_log`.

That user chose item 0 on day 0, item 1 on day 14, and item 0 again on day 28 with weight 3.
"""

import re
from dataclasses import replace
from math import asinh, exp, hypot, log1p
from pathlib import Path

import numpy as np
import pytest

from recsys.sources.baselines import NEXT_ITEM
from recsys.sources.sequences import RECENCY
from tests.models.worked_log import PROFILE, USERS, bound, build_module, rank

# Two users chose both items, each has two users, and both histories hold two items.
COVISITED = 2 * (2 / 6) ** -0.7 / (2 + 2)
# What the last and the third last event count, which are those of item 0.
OF_ZEROS = 1 + 0.7 * exp(-2 / 1.5) + 0.3 * exp(-2 / 10)
# The mean of the history's vectors is (2.6, 0.8) / 3, and of its content (0.8, 2.6, -1.5) / 3.
OF_ITEM_1 = {
    "retrieval": 0.8 * 0.6 - 0.6 * 0.8,
    "near_last": 0.6,
    "near_second": 1,
    "near_third": 0.6,
    "near_recent": (0.6 * 2.6 + 0.8 * 0.8) / 3,
    "near_user": 0.8,
    "near_most": 1,
    "neighbours_agree": 1,
    "like_neighbours": 0.6,
    "users": log1p(2),
    "users_trending": log1p(1 + 2**-1),
    "users_fastest": log1p(1),
    "users_fast": log1p(1 + 2**-14),
    "users_medium": log1p(1 + 2 ** (-14 / 4)),
    "users_slow": log1p(1 + 2 ** (-14 / 20)),
    "item_age": log1p(14),
    "is_new": 0,
    "repeat_rate": 0,
    "mean_weight": (1 + 1 - 1 - 3 * 1) / (3 + 5),
    "negative_share": 1 / (3 + 5),
    "item_knn": log1p(10 * 2 * COVISITED),
    "covisited_recent": log1p(10 * (1 + 0.5) * COVISITED),
    "covisited_last": log1p(10 * COVISITED),
    # Only for the second user did item 1 follow the last choice of item 0.
    "follows_recent": log1p(3 * (1 + 0.25)),
    "follows_last": log1p(3),
    "follows_focus": log1p(10 * 1 / (1 + 3)),
    "sequence": log1p(100 * OF_ZEROS / (1 + 30)),
    "alike_last": 0.6,
    # Its one term is that of the second last event alone.
    "shared_terms": 2 ** (-1 / 1.5),
    "alike_recent": (0.8 * 0.8 + 0.6 * 2.6) / 3,
    "item_number_0": 0.5,
    "item_number_0_gap": 0.5 + 1.5 / 3,
    "history_length": log1p(3),
    "visits": log1p(3),
    "distinct_share": 2 / 3,
    "last_age": 0,
    "first_age": log1p(2),
    "mean_popularity": log1p(2),
    "last_popularity": log1p(2),
    # 40 is above one of the two bucket edges, 20 and 40.
    "user_number_0": 0,
}
OF_ITEM_1 |= {
    f"users_{faster}_rise": OF_ITEM_1[f"users_{faster}"] - OF_ITEM_1[slower]
    for faster, slower in [
        ("fastest", "users_fast"),
        ("fast", "users_medium"),
        ("medium", "users_slow"),
        ("slow", "users"),
    ]
}
# Regressed on item 0, with a penalty of 200. The table holds float16.
EASE = float(np.float16(50 * 2 / (2 + 200)))
OF_ITEM_1["ease_recent"] = asinh(EASE * OF_ZEROS)
OF_ITEM_1["ease_history"] = asinh(EASE * 2 * RECENCY.mean())
OF_ITEM_0 = {
    "repeat_rate": log1p(1 / (2 + 5)),
    "own_slow": log1p(1 + 2 ** (-28 / 250) + 0.02),
    "own_medium": log1p(1 + 2 ** (-28 / 45)),
    "own_fast": log1p(1 + 2 ** (-28 / 7)),
    "own_today": log1p(1),
    "own_count": log1p(2),
    "own_last": log1p(1),
    "own_last_few": log1p(1 + 0.5),
    "own_last_many": log1p(1 + 2 ** (-2 / 15)),
    "own_weight": log1p(1 + 3),
    "own_strong": log1p(1),
    "own_negative": 0,
    "own_last_visit": log1p(1),
}
# Each item's only neighbour is its partner, and the mean of the four vectors is (0.15, 0.45).
AROUND_0, AROUND_1 = (0.45, 0.35), (0.85, -0.45)
COSINE = (0.45 * 0.85 - 0.35 * 0.45) / hypot(*AROUND_0) / hypot(*AROUND_1)
SHARE_0, SHARE_1 = 1 + 0.5, 0.5**0.5
OF_ITEM_1["neighbours_near_last"] = COSINE
OF_ITEM_1["neighbours_near_recent"] = (SHARE_0 * COSINE + SHARE_1) / (
    SHARE_0**2 + SHARE_1**2 + 2 * SHARE_0 * SHARE_1 * COSINE
) ** 0.5
# The latest event weighs 3, and each counts 2^-0.01 times as much as the one after it.
OWN_0, OWN_1 = 3 + 2**-0.02, 2**-0.01
OF_ITEM_1["near_history"] = (0.6 * OWN_0 + OWN_1) / hypot(OWN_0 + 0.6 * OWN_1, 0.8 * OWN_1)


def of_item(ranked, values, item):
    return float(values[ranked.rows == item][0])


def test_every_feature_has_the_value_worked_out_by_hand(worked_model):
    ranked = rank(worked_model, USERS[0])

    assert set(ranked.plan.features) == OF_ITEM_0.keys() | OF_ITEM_1.keys()
    for item, expected in enumerate([OF_ITEM_0, OF_ITEM_1]):
        found = {name: of_item(ranked, ranked.feature(name), item) for name in expected}
        assert found == pytest.approx(expected, abs=1e-5)


def test_age_and_negative_feedback(worked_model):
    ranked = rank(worked_model, [(3, 0, 1), (2, 21, -1)], proposed=[2])

    expected = {"last_age": log1p(7), "own_negative": log1p(1), "own_count": 0, "near_last": 0}
    found = {name: of_item(ranked, ranked.feature(name), 2) for name in expected}
    assert found == pytest.approx(expected, abs=1e-5)


def test_a_return_does_not_count_as_the_last_visit(worked_model):
    ranked = rank(worked_model, [(0, 0, 1), (3, 7, 1), (2, 7, 1), (2, 21, -1)], proposed=[2])

    found = [of_item(ranked, ranked.feature("own_last_visit"), item) for item in (0, 2, 3)]
    assert found == pytest.approx([0, log1p(1), log1p(1)])


def test_each_baseline_is_its_feature_with_ties_broken_by_popularity(worked_model):
    ranked = rank(worked_model, USERS[0])

    users, recent = OF_ITEM_1["users"], OF_ITEM_1["users_trending"]
    rule = sum(w * of_item(ranked, ranked.feature(name), 1) for name, w in NEXT_ITEM.items())
    expected = {
        "retrieval": 0,
        "popular": users,
        "trending": recent + 1e-4 * users,
        "item_knn": OF_ITEM_1["item_knn"] + 1e-4 * users,
        "buy_again": log1p(2 ** (-14 / 250) + 0.01) + 1e-4 * recent,
        "next_item": rule + 1e-4 * users,
    }
    assert ranked.plan.scorers == tuple(expected)
    found = {name: of_item(ranked, ranked.scorer(name), 1) for name in expected}
    assert found == pytest.approx(expected, abs=1e-5)


def test_without_a_split_by_time_the_ranker_sees_no_links_to_own_items(worked_model):
    module = build_module(profile=replace(PROFILE, by_last_events=True))
    history, linked = [*USERS[0][:2], (2, 28, 1)], module.stages["rank"].linked

    plain, hidden = (rank(each, history, proposed=[3]) for each in (worked_model, bound(module)))

    assert {"item_knn", "follows_last", "sequence", "ease_recent"} < set(linked)
    is_hidden = np.isin(plain.rows, [0, 1, 2])[..., None] & np.isin(plain.plan.features, linked)
    assert plain.features[is_hidden].any() and of_item(hidden, hidden.feature("item_knn"), 3) > 0
    assert hidden.features == pytest.approx(np.where(is_hidden, 0, plain.features))
    np.testing.assert_array_equal(hidden.scorers, plain.scorers)


def test_the_manual_names_every_feature(module):
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    rows = re.findall(
        r"^\| `.*?\|",
        page.partition("### The default features")[2].partition("\n## ")[0],
        re.MULTILINE,
    )

    names = {
        re.sub(r"\d+", "N", n) for stage in module.stages.values() for n in stage.plan.features
    }
    assert names == set(re.findall(r"`(\w+)`", "".join(rows)))
