"""The simple systems that the ranker must beat. Each is a weighted sum of its features."""

from recsys.models.tables import DataProfile

TIE_BREAK = 1e-4
"""A baseline fills the rest of its list by popularity, at this weight."""

FeatureWeights = dict[str, float]


def scorer_weights(profile: DataProfile) -> dict[str, FeatureWeights]:
    """Retrieval alone and every baseline. Callers of `rank` rely on the order: add at the end."""
    popular = {"users": 1.0}
    trending = _or_else("users_in_window", popular) if profile.window else popular
    return {
        "retrieval": {"retrieval": 1.0},
        "popular": popular,
        "trending": trending,
        "item_knn": _or_else("item_knn", popular),
        "buy_again": _or_else("own_slow" if profile.repeats else None, trending),
    }


def cart_scorer_weights(profile: DataProfile) -> dict[str, FeatureWeights]:
    """The same for a cart. Without shared baskets, the baseline goes on with item kNN."""
    return {
        "retrieval": {"retrieval": 1.0},
        "shared_baskets": _or_else("shared_baskets", scorer_weights(profile)["item_knn"]),
    }


def baselines_of(profile: DataProfile) -> tuple[str, ...]:
    """Those that mean something on this log."""
    applies = {"retrieval": False, "trending": profile.window, "buy_again": profile.repeats}
    return tuple(name for name in scorer_weights(profile) if applies.get(name, True))


def _or_else(feature: str | None, ties: FeatureWeights) -> FeatureWeights:
    first = {feature: 1.0} if feature else {}
    return first | {name: TIE_BREAK * weight for name, weight in ties.items()}
