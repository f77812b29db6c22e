"""Every candidate source. A new one is a line here."""

from recsys.models.candidates.covisitation import Covisitation, Transitions
from recsys.models.candidates.popularity import Popular, Trending
from recsys.models.candidates.repeats import Repeats
from recsys.models.candidates.source import CandidateSource, NearestItems

SOURCES: list[CandidateSource] = [
    NearestItems("retrieval", budget=80),
    Trending("trending", budget=30),
    Popular("popular", budget=10),
    Covisitation("covisitation", budget=15),
    Transitions("transitions", budget=15),
    Repeats("repeats", budget=50),
]

LEAN_BUDGETS = ({"retrieval": 20, "trending": 10}, {"retrieval": 30, "trending": 10})
"""A large catalogue is served by the first of these that costs next to no quality."""
