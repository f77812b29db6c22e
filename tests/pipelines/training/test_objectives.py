"""What the shared runs have learned of kinds of event, of impressions and of context."""

import numpy as np
import pandas as pd
import pytest

import recsys
from recsys.framework import tf
from tests import logs
from tests.pipelines.training.runs import metrics_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EVENTS, ITEMS = logs.feed()
TRUTH = ITEMS.set_index("item_id")
NEXT_DAY = EVENTS.time.max() + pd.Timedelta(days=1)


def truth_of(lists):
    return TRUTH.loc[lists["item_id"].to_pylist()]


def scores_of(lists):
    return dict(zip(lists["item_id"].to_pylist(), lists["score"].to_pylist(), strict=True))


def test_what_the_old_system_showed_most_does_not_fill_the_lists(feed_run, feed_model):
    metrics, clicked = metrics_of(feed_run), EVENTS[EVENTS.event == "click"].item_id
    auc = {name: figures["auc"]["value"] for name, figures in metrics["systems"].items()}

    assert TRUTH.poor[clicked.value_counts().index[:10]].mean() > 0.7
    assert truth_of(feed_model.recommend()).poor.mean() < 0.05
    assert truth_of(feed_model.recommend("stranger")).poor.mean() < 0.15
    assert auc["final"] > auc["click_rate"] > 0.5 > auc["popular"]
    assert metrics["objectives"]["any"]["systems"] == metrics["systems"]


@pytest.mark.parametrize("device", ["phone", "tv"])
def test_a_list_suits_the_device_and_a_useless_column_changes_nothing(feed_model, device):
    lists = feed_model.recommend(context={"device": device})

    assert (truth_of(lists).suits == device).mean() > 0.8
    assert lists == feed_model.recommend(context={"device": device, "browser": "a"})


def test_an_item_that_a_user_keeps_ignoring_sinks_for_that_user(feed_model):
    chosen = set(EVENTS[(EVENTS.user_id == "u1") & (EVENTS.event != "impression")].item_id)
    before = scores_of(feed_model.recommend("u1", k=60))
    item = next(item for item in before if item not in chosen)
    times = NEXT_DAY + pd.to_timedelta(np.arange(12), "h")
    ignored = pd.DataFrame({"user_id": "u1", "item_id": item, "event": "impression", "time": times})

    own, other = (
        scores_of(feed_model.recommend(user, k=60, events=ignored, refresh_counts=False))
        for user in ("u1", "u2")
    )

    assert own[item] < before[item] - np.log(5) and list(own).index(item) > list(before).index(item)
    assert other == scores_of(feed_model.recommend("u2", k=60))


def test_each_kind_has_its_rivals_and_its_verdict(shop_run):
    objectives = metrics_of(shop_run)["objectives"]

    assert list(objectives) == ["any", "view", "add_to_cart", "purchase"]
    ndcg = {
        name: each["ndcg@10"]["value"] for name, each in objectives["purchase"]["systems"].items()
    }
    assert ndcg["final"] > 2 * ndcg["popular_purchase"] > 2 * ndcg["popular"]
    assert {"pending_purchase", "again_purchase"} <= ndcg.keys()


def test_a_list_for_purchases_holds_more_of_what_sells(shop, shop_model):
    events = pd.read_csv(shop / "events.csv")
    rates = (events.event == "purchase").groupby(events.item_id).mean()

    def rate(objective):
        return rates[shop_model.recommend(objective=objective, seen="keep")["item_id"].to_numpy()]

    assert rate("purchase").mean() > 1.1 * rate("view").mean()


def test_the_bare_model_gives_the_lists_of_a_request_without_details(feed_model):
    history = pd.DataFrame({"user_id": "new", "item_id": ["i1", "i4"], "event": "click"})
    ours = feed_model.recommend("new", events=history, refresh_counts=False, k=5)

    bare = feed_model._bundle.model._owner.signatures["recommend"]
    found = bare(history=tf.constant([["i1", "i4"]]), k=tf.constant(5))

    assert found["scores"].numpy()[0] == pytest.approx(ours["score"].to_pylist(), abs=0.05)


def test_an_update_is_judged_on_the_new_lists_and_keeps_what_was_learned(feed_run, tmp_path):
    later = logs.feed(lists=600, seed=1)[0]
    later = later.assign(time=later.time + pd.Timedelta(days=80), request_id="n" + later.request_id)

    run = recsys.update(feed_run, later, out=tmp_path / "run", quiet=True)

    for metrics in (run.metrics, recsys.evaluate(feed_run, later, quiet=True)):
        auc = {name: figures["auc"]["value"] for name, figures in metrics["systems"].items()}
        assert metrics["users"] > 100 and auc["final"] > auc["click_rate"] > auc["popular"]
    assert list(run.metrics["objectives"]) == ["any", "click", "purchase"]
    listed = truth_of(recsys.load(run).recommend(context={"device": "tv"}))
    assert listed.poor.mean() < 0.05 and (listed.suits == "tv").mean() > 0.8


def test_later_clicks_without_their_impressions_are_scored_with_a_warning_of_the_bias(feed_run):
    clicks = EVENTS[EVENTS.event == "click"].tail(200)
    clicks = clicks.assign(time=clicks.time + pd.Timedelta(days=9), request_id=None, position=None)

    result = recsys.evaluate(feed_run, clicks, quiet=True)

    assert result["users"] > 100 and "auc" not in result["systems"]["final"]
    assert any("favours whatever was shown most" in notice for notice in result["notices"])
