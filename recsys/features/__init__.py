"""What the ranker knows of a candidate."""

from recsys.features.base import FittedFeature, ItemFeature
from recsys.features.ease import Ease
from recsys.features.groups import (
    DEFAULT_FEATURES,
    content_similarity,
    item_momentum,
    item_novelty,
    item_popularity,
    neighbourhood_shape,
    neighbourhood_similarity,
    tower_similarity,
    transition_focus,
    user_activity,
)
from recsys.graph.batch import RequestBatch
from recsys.graph.tables import KnownEvents

__all__ = [
    "DEFAULT_FEATURES",
    "Ease",
    "FittedFeature",
    "ItemFeature",
    "KnownEvents",
    "RequestBatch",
    "content_similarity",
    "item_momentum",
    "item_novelty",
    "item_popularity",
    "neighbourhood_shape",
    "neighbourhood_similarity",
    "tower_similarity",
    "transition_focus",
    "user_activity",
]
