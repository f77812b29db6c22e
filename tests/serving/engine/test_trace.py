"""What a trace says of an item is checked against the lists themselves."""

import numpy as np
import pyarrow as pa
import pytest

from recsys.data.histories import NO_TIME, Histories
from recsys.serving.engine.pipeline import RecommendationPipeline
from recsys.serving.engine.rules import ListOptions, Rules
from recsys.serving.engine.service import Service
from recsys.serving.engine.user_items import UserItems

USER = "u017"


@pytest.fixture(scope="module")
def traced(shop_model):
    def trace(item, k=10, recent=None, items=None, exclude=(), **rules):
        service = shop_model._services.get(Rules(**rules), max_age=60)
        request = service.requests(pa.array([USER]), recent)
        return service.trace(item, request, ListOptions(k, exclude), items)

    return trace


@pytest.fixture(scope="module")
def listed(shop_model):
    return lambda k=10, **rules: shop_model.recommend(USER, k, **rules)["item_id"].to_pylist()


def test_places_and_scores_are_those_of_the_list(shop_model, traced):
    lines = shop_model.recommend(USER, 12, boost="1 + price").to_pylist()

    for line in lines[::2]:
        trace = traced(line["item_id"], boost="1 + price")
        expected = ("listed", line["rank"]) if line["rank"] <= 10 else ("outscored", None)
        assert (trace.outcome, trace.rank) == expected
        assert (trace.score, trace.lowest) == pytest.approx(
            (line["score"], lines[9]["score"]), abs=1e-4
        )


def test_the_lifts_add_up_to_the_difference_of_two_scores(traced, listed):
    one, other = (traced(item, boost="1 + price") for item in listed()[::9])

    assert one.lifts.keys() == {"personal", "counts", "boost"}
    gap = sum(one.lifts.values()) - sum(other.lifts.values())
    assert gap == pytest.approx(one.score - other.score, abs=1e-3)


def test_sources_are_those_that_hold_the_item(shop_model, traced, listed):
    nearest, trending = (
        listed(1, stage="retrieval")[0],
        shop_model.trending(1)["item_id"][0].as_py(),
    )

    for item, name in ((nearest, "retrieval"), (trending, "trending")):
        (source,) = (each for each in traced(item).sources if each.name == name)
        assert (source.proposed, source.place) == (True, 1)
    new = listed(1, seen="exclude")[0]
    (own,) = (each for each in traced(new).sources if each.name == "repeats")
    assert (own.proposed, own.place) == (False, None)


def test_each_rule_that_removes_an_item_is_named(shop_model, traced, listed):
    own, new = listed(seen="only")[0], listed(seen="exclude")[0]
    row = shop_model._services.catalogue.rows_of([own])
    returned = Histories(np.array([0, 1]), row, np.array([NO_TIME]), np.float32([-1]))

    assert traced(own, where=f"item_id <> '{own}'").outcome == "where"
    assert traced(own, seen="exclude").outcome == "seen"
    assert traced(own, recent=returned).outcome == "disliked"
    assert traced(own, exclude=(own,)).outcome == "excluded"
    assert traced(new, seen="only").outcome == "not_given"
    cart = UserItems(pa.array([[new]], pa.large_list(pa.string())))
    assert traced(new, items=cart).outcome == "cart"


@pytest.mark.parametrize(
    ("rules", "outcome", "limit"),
    [
        ({"max_per": {"item_id": 1, "brand": 1}}, "limit", "brand"),
        ({"max_repeats": 1}, "limit", None),
        ({"reserve": {"price > 100": 3}}, "displaced", None),
    ],
)
def test_what_a_limit_or_a_reserve_pushes_out_is_blamed_on_it(
    traced, listed, rules, outcome, limit
):
    plain, ruled = listed(), listed(**rules)

    gone = [traced(item, **rules) for item in plain if item not in ruled]
    come = [traced(item, **rules).outcome for item in ruled if item not in plain]

    assert {(trace.outcome, trace.limit) for trace in gone} == {(outcome, limit)}
    assert set(come) == {"reserved" if "reserve" in rules else "listed"}


def test_an_item_that_would_be_listed_but_is_no_candidate(shop_model, traced, listed):
    everything = shop_model._services.catalogue.ids.to_pylist()
    best = listed(80, candidates={USER: everything}, seen="exclude")
    missed = next(item for item in best if item not in listed(80, seen="exclude"))

    trace = traced(missed, 80, seen="exclude")

    assert trace.outcome == "not_proposed" and trace.score > trace.lowest
    assert not any(source.proposed for source in trace.sources)


@pytest.mark.parametrize("kind", ["similar", "together"])
def test_the_lists_of_a_product_are_traced_too(shop_model, kind):
    service = shop_model._services.get(Rules())
    items = getattr(shop_model, kind)("p017", 4)["similar_item_id"].to_pylist()

    traces = [
        service.trace_related(item, kind, "p017", ListOptions(3)) for item in [*items, "p017"]
    ]

    assert [trace.rank for trace in traces] == [1, 2, 3, None, None]
    assert [trace.outcome for trace in traces[3:]] == ["outscored", "cart"]


def test_what_is_only_in_the_cart_is_neither_seen_nor_bought_for_purchases(shop_model, traced):
    service = shop_model._services.get(Rules(objective="purchase", seen="exclude"))
    events = service.requests(pa.array([USER])).histories
    bought = set(events.item[events.weight == 4])
    carted = [row for row in events.item[events.weight == 2] if row not in bought]
    item, own = service.catalogue.ids.take([carted[-1], min(bought)]).to_pylist()
    only = UserItems(candidates=pa.array([[item]], pa.large_list(pa.string())))

    (line,) = service.recommend_for(
        pa.array([USER]), ListOptions(explain=True), only
    ).lines.to_pylist()

    assert (line["item_id"], line["reason"]) == (item, "viewed_before")
    trace = traced(item, items=only, objective="purchase", seen="exclude")
    assert trace.outcome == "listed"
    assert [each.name for each in trace.sources if "popular_" in each.name] == ["popular_purchase"]
    assert traced(own, objective="purchase", seen="exclude").outcome == "seen"


@pytest.mark.parametrize("boost", [None, "if(price < 10, 1000, 1)"])
def test_an_items_value_is_no_boost(boost, shop_model, items):
    plain = shop_model._services.get(Rules())
    pipeline = RecommendationPipeline(plain.catalogue, Rules(seen="exclude", boost=boost))
    pipeline.objective = pipeline.objective.model_copy(update={"value": "price"})
    pipeline.log_values = plain.catalogue.log_values(pipeline.objective)
    service, options = Service(plain.bundle, pipeline), ListOptions(explain=True)

    lines = service.recommend_for(pa.array([USER]), options).lines.to_pandas()
    trace = service.trace(lines.item_id[0], service.requests(pa.array([USER])), options)

    prices = items.price[lines.item_id].to_numpy()
    is_boosted = (lines.reason == "boosted").to_numpy()
    assert is_boosted.any() == bool(boost) == ("boost" in trace.lifts)
    assert (prices[is_boosted] < 10).all()
    assert np.exp(trace.lifts["value"]) == pytest.approx(prices[0] / items.price.median(), rel=0.01)
