"""The rules of a list, on real bundles through the Python API."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recsys
from recsys.serving.bundle.model import CandidateFilter
from recsys.serving.engine import search
from recsys.serving.engine.rules import Rules
from tests import logs
from tests.serving.jobs import lists_of


def check_order(lines):
    assert lines["rank"].tolist() == list(range(1, len(lines) + 1))
    assert lines.score.is_monotonic_decreasing
    assert np.isfinite(lines.score).all()


@settings(max_examples=120)
@given(
    places=st.lists(st.integers(0, 799), min_size=1, max_size=4, unique=True),
    k=st.sampled_from([1, 3, 10, 45, 250, 10**9]),
    price=st.sampled_from([None, 0, 3, 6, 25]),
    per=st.sampled_from([None, ("category", 1), ("brand", 2), ("brand", 30)]),
    excluded=st.sampled_from([0, 5, 290]),
    drop_seen=st.booleans(),
    stage=st.sampled_from(["final", "retrieval"]),
    exact=st.booleans(),
)
def test_a_list_obeys_every_rule_and_is_as_long_as_they_allow(
    model, items, seen, places, k, price, per, excluded, drop_seen, stage, exact
):
    users = [*seen.index[places], "stranger"]
    exclude = items.item_id[:excluded].tolist()
    table = model.recommend(
        users,
        k,
        seen="exclude" if drop_seen else "keep",
        where=None if price is None else f"price < {price}",
        max_per=dict([per]) if per else None,
        exclude=exclude,
        stage=stage,
        exact=exact,
    ).to_pandas()

    offered = items.drop(exclude).query(f"price < {np.inf if price is None else price}")
    for user in users:
        lines = table[table.user_id == user]
        eligible = offered.drop(list(seen.get(user, ())) if drop_seen else [], errors="ignore")
        most = eligible[per[0]].value_counts().clip(upper=per[1]).sum() if per else len(eligible)
        assert len(lines) == lines.item_id.nunique() == min(k, most)
        assert set(lines.item_id) <= set(eligible.item_id)
        assert (lines.personalized == (user != "stranger")).all()
        check_order(lines)
        if per and len(lines):
            assert items.loc[lines.item_id, per[0]].value_counts().max() <= per[1]


def test_everybody_gets_a_list_of_their_own(model, seen):
    lists = lists_of(model.recommend())

    assert lists.keys() == set(seen.index)
    assert len({tuple(found) for found in lists.values()}) > 0.9 * len(lists)


def test_a_list_does_not_depend_on_who_else_is_in_the_batch(model, seen):
    together = lists_of(model.recommend(seen.index))

    for user in seen.index[::100]:
        assert lists_of(model.recommend(user)) == {user: together[user]}


def test_seen_items_stay_only_where_people_come_back(model, films, seen):
    assert any(seen[user] & set(found) for user, found in lists_of(model.recommend()).items())
    watched = lists_of(logs.films())
    assert not any(set(watched[u]) & set(found) for u, found in lists_of(films.recommend()).items())


def test_a_user_who_has_seen_nearly_everything_gets_the_rest(films):
    names = [f"f{n:03d}" for n in range(150)]
    events = pd.DataFrame({"user_id": "buff", "item_id": names[7:]})

    assert sorted(lists_of(films.recommend("buff", events=events))["buff"]) == names[:7]


def test_without_refreshed_counts_fresh_events_change_their_own_users_list_and_no_other(films):
    before = lists_of(films.recommend(["u1", "u2", "new"]))
    rows = [("u1", "f070"), ("u1", "f071"), ("new", "f020"), ("new", "f999"), ("lost", "f998")]
    with pytest.warns(UserWarning, match=r"2 \(unknown item\)"):
        table = films.recommend(
            events=pd.DataFrame(rows, columns=["user_id", "item_id"]), refresh_counts=False
        )

    after = lists_of(table)
    assert after["u2"] == before["u2"]
    assert "f072" in after["u1"][:3]
    assert "f021" in after["new"][:3]
    assert after["lost"] == before["new"]
    assert set(table.to_pandas().query("not personalized").user_id) == {"lost"}


@pytest.mark.filterwarnings("ignore:<events> has no column")
def test_buy_again_lists_what_was_bought_and_kept(model, bought):
    assert {
        u: set(found) for u, found in lists_of(model.recommend(k=300, seen="only")).items()
    } == (bought.to_dict())
    steps = {"p001": "purchase view", "p002": "purchase return view", "p003": "view add_to_cart"}
    rows = [("new", item, event) for item, events in steps.items() for event in events.split()]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "event"])

    assert lists_of(model.recommend("new", events=events, seen="only")) == {"new": ["p001"]}


@pytest.mark.filterwarnings("ignore:<events> has no column")
def test_a_returned_item_is_not_offered_again(model, seen):
    user = seen.index[0]
    best = lists_of(model.recommend(user))[user][0]
    events = pd.DataFrame({"user_id": [user], "item_id": [best], "event": ["return"]})

    assert best not in lists_of(model.recommend(user, 300, events=events))[user]


def test_todays_catalogue_places_new_items_drops_old_ones_and_has_todays_prices(model, items):
    twins = items[:40].assign(item_id="new-" + items.item_id[:40])
    today = pd.concat([items[20:].assign(price=np.where(items.stock[20:] % 2, 1, 99)), twins])

    found = model.recommend(["u001"], 1000, items=today, where="price < 50", seen="keep")
    assert set(found["item_id"].to_pylist()) == set(today.query("price < 50").item_id)
    near = lists_of(model.similar(twins.item_id, 5, items=today))
    category = today.set_index("item_id").category
    assert np.mean([category[new] in set(category[found]) for new, found in near.items()]) > 0.7


def test_a_catalogue_of_ids_and_stock_keeps_the_other_columns(model, items):
    today = items[["item_id"]].assign(stock=(np.arange(len(items)) < 100).astype(int))
    with pytest.warns(UserWarning, match="no column 'price'"):
        found = model.recommend(
            "u001", 300, items=today, where="stock > 0 and price < 20", seen="keep"
        )

    assert set(found["item_id"].to_pylist()) == set(items[:100].query("price < 20").item_id)


def test_similar_items_follow_the_rules_and_are_never_the_item_itself(model, items):
    table = model.similar(k=8, where="stock > 0", max_per={"brand": 1}).to_pandas()

    assert table.item_id.nunique() == len(items)
    for item, lines in table.groupby("item_id"):
        found = items.loc[lines.similar_item_id]
        assert len(found) == 8
        assert item not in found.index
        assert (found.stock > 0).all()
        assert max(Counter(found.brand).values()) == 1
        check_order(lines)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "whole number"),
        ({"seen": "no"}, "auto, exclude, keep or only"),
        ({"max_per": {"brnd": 1}}, "Did you mean 'brand'"),
        ({"where": "cost < 3"}, "item columns"),
        ({"where": "true; drop table x"}, "cannot be used"),
        ({"where": "count(*) > 1"}, "cannot be used"),
        ({"where": "exists (from read_text('pyproject.toml'))"}, "cannot be used"),
    ],
)
def test_a_bad_option_says_what_to_do(model, options, message):
    with pytest.raises(recsys.InputError, match=message):
        model.recommend("u001", **options)


def test_a_bundle_works_after_being_moved(films, films_run, tmp_path, real_loads):
    moved = shutil.copytree(films_run / "bundle", tmp_path / "a [new] place")

    assert recsys.load(moved).recommend() == films.recommend()


def edit_manifest(bundle, **changes):
    path = bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda bundle: (bundle / "users.parquet").unlink(), "incomplete"),
        (lambda bundle: (bundle / "model/saved_model.pb").write_bytes(b"x"), "damaged"),
        (lambda bundle: (bundle / "manifest.json").write_text("{"), "damaged"),
        (lambda bundle: edit_manifest(bundle, files={}), "damaged"),
        (lambda bundle: edit_manifest(bundle, format=99), "newer"),
    ],
)
def test_a_harmed_bundle_is_refused(films_run, tmp_path, harm, message):
    bundle = shutil.copytree(films_run / "bundle", tmp_path / "bundle")
    harm(bundle)

    with pytest.raises(recsys.InputError, match=message):
        recsys.load(bundle)


def test_new_items_that_are_scored_in_place_give_the_same_lists(model, monkeypatch):
    service = model._services.get(Rules())
    catalogue, schema = service.catalogue, service.bundle.manifest.data
    new = catalogue.table.set_column(0, "item_id", [[f"new{n}" for n in range(len(catalogue))]])
    catalogue = catalogue.replaced(new, schema.item_features)
    allowed = catalogue.listed & (np.arange(len(catalogue)) % 3 > 0)
    queries = catalogue.vectors(np.arange(4))

    copied = search.NearestSearch(catalogue, allowed, exact=False).new
    monkeypatch.setattr(search, "MOST_COPIED", 0)
    in_place = search.NearestSearch(catalogue, allowed, exact=False).new

    assert type(in_place) is not type(copied)
    for users in map(np.array, ([0, 1, 2], [0], [0], [1])):
        asked = queries[users], users, CandidateFilter(allowed, np.empty(0, np.int64)), 20
        for ours, theirs in zip(in_place.top(*asked), copied.top(*asked), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
