import pytest

from recsys.serving.engine import audience
from tests import logs
from tests.serving.jobs import lists_of


def test_the_audience_of_a_film_is_those_who_are_near_it_in_the_ring(films):
    last = logs.films().to_pandas().groupby("user_id").item_id.last().str[1:].astype(int)

    found = lists_of(films.audience(["f050", "f120"]))

    for film, users in found.items():
        ahead = int(film[1:]) - last[users]
        assert len(users) == 10 and ahead.abs().max() <= 10 and ahead.median() > 0


def test_an_item_that_is_left_out_gets_no_users(model):
    assert len(model.audience("p100", exclude="p100")) == 0
    assert list(lists_of(model.audience(["p100", "p007"], where="item_id = 'p007'"))) == ["p007"]


@pytest.mark.parametrize("mode", ["exclude", "only"])
def test_it_follows_seen_and_does_not_depend_on_how_users_are_divided(
    model, seen, mode, monkeypatch
):
    whole = model.audience(["p100", "p007"], 1000, seen=mode)
    monkeypatch.setattr(audience, "USERS_AT_ONCE", 97)

    parts = model.audience(["p007"], 5, seen=mode)

    assert lists_of(parts) == {"p007": lists_of(whole)["p007"][:5]}
    has_seen = seen.map(lambda items: "p100" in items)
    assert set(lists_of(whole)["p100"]) == set(seen.index[has_seen == (mode == "only")])
