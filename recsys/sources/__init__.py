"""Candidate sources, which propose items for the ranker to order."""

from recsys.graph.batch import RequestBatch
from recsys.graph.tables import KnownEvents
from recsys.sources.base import (
    CandidateSource,
    GlobalSource,
    HistorySource,
    NearestItems,
    NewItems,
    Proposals,
)
from recsys.sources.baskets import SharedBaskets
from recsys.sources.covisitation import Covisitation, Transitions
from recsys.sources.defaults import DEFAULT_CART_SOURCES, DEFAULT_SOURCES
from recsys.sources.item_links import LinkSource
from recsys.sources.popularity import Popular, Trending
from recsys.sources.repeats import Repeats
from recsys.sources.sequences import LinearSequence

__all__ = [
    "DEFAULT_CART_SOURCES",
    "DEFAULT_SOURCES",
    "CandidateSource",
    "Covisitation",
    "GlobalSource",
    "HistorySource",
    "KnownEvents",
    "LinearSequence",
    "LinkSource",
    "NearestItems",
    "NewItems",
    "Popular",
    "Proposals",
    "Repeats",
    "RequestBatch",
    "SharedBaskets",
    "Transitions",
    "Trending",
]
