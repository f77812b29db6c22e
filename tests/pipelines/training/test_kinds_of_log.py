"""News, sessions and a change of fashion, all with one set of defaults."""

import shutil
from itertools import compress

import numpy as np
import pandas as pd
import pytest

import recsys
from recsys.data.requests import ItemLists, Requests
from recsys.data.tasks import Objective
from recsys.evaluation.ground_truth import GroundTruth
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.scenarios import Scenario
from recsys.pipelines.reporting.wording import conclusion
from recsys.pipelines.training.ranker_lists import RankerLists, retraining_examples
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.manifest import read_manifest
from tests import logs
from tests.erasure import files_naming
from tests.pipelines.training.runs import final_lists, judged, metrics_of, ndcg, train


def test_on_news_trending_is_a_strong_rival_and_new_items_get_their_places(news_run):
    metrics = metrics_of(news_run)

    assert metrics["split"]["horizon_hours"] < 5
    assert ndcg(metrics, "trending") > 10 * ndcg(metrics, "popular")
    assert ndcg(metrics, "final") > ndcg(metrics, "trending")
    assert min(metrics["new_items"].values()) > 0.7
    assert (
        f"{metrics['new_items']['places']:.1%} of the places"
        in (news_run / "report.html").read_text()
    )


def test_where_items_outpace_towers_and_links_the_ranker_does_not_lean_on_them(news_run, films_run):
    def features_in_use(run):
        names = read_manifest(run / "bundle").serving.plans["rank"].features
        with np.load(run / "training_state/weights.npz") as weights:
            (name,) = [name for name in weights if name.startswith("rank/") and "scale" in name]
            return set(compress(names, weights[name]))

    of_known_items = {"retrieval", "item_knn", "follows_last", "sequence", "ease_recent"}

    assert of_known_items < features_in_use(films_run)
    assert (of_known_items | {"users_fast_rise"}) & features_in_use(news_run) == {"users_fast_rise"}


def window(lists, is_new):
    features = np.full((lists, 1), is_new, np.float32)
    return [logs.examples(np.ones((lists, 1), int), np.ones((lists, 1)), features)]


def test_a_single_window_is_divided_by_user():
    (real,) = window(30, 0)
    nobody = Requests.anonymous(ItemLists.of(np.arange(30), np.arange(30), np.ones(30, bool)), ())
    holdout = Holdout.plain(nobody, GroundTruth(logs.histories([[(1, 0, 1)]] * 30)))

    lists = RankerLists.of([[real]], holdout)

    assert [*lists.held.requests, *lists.training.requests] == list(range(30))
    assert len(lists.users) == len(lists.held) == 10


@pytest.mark.parametrize(
    ("lists", "is_new", "windows_used"), [(3000, 0, 1), (1500, 0, 2), (3000, 1, 3)]
)
def test_the_ranker_goes_on_with_the_latest_windows_or_on_news_with_all(
    lists, is_new, windows_used
):
    windows = [window(lists, is_new) for _ in range(3)]

    used = retraining_examples(Scenario(Objective()), windows, ["is_new"])

    latest = [each.packed.blocks for (each,) in windows[::-1][:windows_used]]
    assert [*used.packed.blocks] == [*np.concatenate(latest)]


@pytest.fixture(scope="module")
def sessions(films_run, tmp_path_factory):
    """A run that replaces one from which `u321` was erased, and the sessions that came after it."""
    events = logs.sessions(1700)
    is_later = events.user_id.str[1:].astype(int) >= 1500
    out = shutil.copytree(films_run, tmp_path_factory.mktemp("sessions") / "run")
    recsys.forget(out, "u321")
    run = train(events[~is_later], out, {"index": {"kind": "exact"}}, overwrite=True)
    return run, events[is_later]


def test_an_erased_user_stays_out_of_the_run_that_replaces_theirs(sessions):
    folder = sessions[0].directory

    assert files_naming("u322", folder) and not files_naming("u321", folder)
    assert Forgotten.read(folder / "bundle")


@pytest.mark.filterwarnings("ignore:Each session is judged")
def test_sessions_are_judged_on_later_sessions_beside_a_rule_for_them(sessions):
    run, later_events = sessions

    metrics = run.metrics
    assert (metrics["split"]["method"], metrics["split"]["requests"]) == ("time", "next_basket")
    assert metrics["users"] > 150
    assert metrics["comparison"]["baseline"] == "next_item"
    assert ndcg(metrics, "final") > 0.75
    later = recsys.evaluate(run, later_events, quiet=True)
    assert later["users"] == 200
    assert ndcg(later, "final") > 0.75


def test_a_run_that_loses_the_test_to_a_rule_serves_that_rule():
    """Users walk through a ring for a week. On the last day all turn to what others chose."""
    rng, start = np.random.default_rng(0), pd.Timestamp("2024-03-01")
    rows = [
        (f"u{user}", f"i{(7 * user + day) % 150}", day) for user in range(300) for day in range(8)
    ]
    rows += [(f"v{n}", f"hit{n % 8}", 7) for n in range(200)]
    rows += [(f"u{user}", f"hit{rng.integers(8)}", 8) for user in range(300)]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "time"])
    events["time"] = start + pd.to_timedelta(events.time, unit="D")
    tested = judged(events, {"split": {"days": 1}})

    metrics = tested.evaluation
    assert metrics["verdict"] == "worse"
    assert metrics["served"]["name"] == metrics["comparison"]["baseline"]
    assert "lost to it" in conclusion(metrics)
    assert all(item.startswith("hit") for item in final_lists(tested)["u1"][:7])


@pytest.mark.filterwarnings("ignore:Today's catalogue")
def test_new_items_of_todays_catalogue_get_places_where_they_suit(shop, shop_model):
    items = pd.read_csv(shop / "items.csv")
    new = items[::5].assign(item_id=lambda rows: "new " + rows.item_id)

    lists = shop_model.recommend(items=pd.concat([items, new]), seen="exclude")

    given = lists.to_pandas().merge(new[["item_id", "category"]])
    # Nobody has chosen them yet, so they earn less than their share of the catalogue.
    assert 0.02 < len(given) / len(lists) < len(new) / (len(items) + len(new))
    past = pd.read_csv(shop / "events.csv").merge(items[["item_id", "category"]])
    tastes = pd.crosstab(past.user_id, past.category, normalize="index")
    own = np.mean([tastes.at[row.user_id, row.category] for row in given.itertuples()])
    assert own > 5 * tastes.mean()[given.category].mean()
