"""The candidate sources of the default recipe."""

from recsys.sources.base import NearestItems, NewItems
from recsys.sources.baskets import SharedBaskets
from recsys.sources.covisitation import Covisitation, Transitions
from recsys.sources.popularity import Popular, Trending
from recsys.sources.repeats import Repeats
from recsys.sources.sequences import LinearSequence

DEFAULT_SOURCES = (
    NearestItems("retrieval", budget=80),
    Trending("trending", budget=30),
    Popular("popular", budget=10),
    Covisitation("covisitation", budget=15),
    Transitions("transitions", budget=15),
    Repeats("repeats", budget=50),
    NewItems("new_items", budget=20),
    LinearSequence("sequence", budget=30),
)
"""Some 200 candidates in all. Each budget also covers the whole list of its baseline."""

DEFAULT_CART_SOURCES = (
    NearestItems("retrieval", budget=20),
    Trending("trending", budget=20),
    Popular("popular", budget=10),
    Covisitation("covisitation", budget=10),
    SharedBaskets("shared_baskets", budget=40),
    SharedBaskets("recent_baskets", budget=40, half_life=2, prior=0.5),
)
"""For `together` and for carts, where the cart stands in place of the history."""

LEAN_BUDGETS = ({"retrieval": 20, "trending": 10}, {"retrieval": 30, "trending": 10})
"""A large catalogue is served by the first of these that costs next to no quality."""
