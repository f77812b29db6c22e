"""How sure the figures are, and the verdict that follows."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np

from recsys.evaluation.results import Interval, Verdict, system_name

RESAMPLES, RESAMPLES_AT_ONCE = 1000, 50
"""The usual number for a 95% interval, drawn in parts to bound the memory."""
FEWEST_USERS = 30
"""With fewer, a bootstrap interval is itself unreliable."""
FEW_USERS = 300
"""With fewer, an interval is usually wider than a gain that matters."""

Key = TypeVar("Key", bound=Hashable)


def intervals(columns: Mapping[Key, np.ndarray]) -> dict[Key, Interval]:
    """Each column's mean with a 95% percentile interval, all from the same resampled users."""
    values = np.stack(list(columns.values()), axis=1).astype(np.float64)
    users = len(values)
    if not users:
        return {key: {"value": None, "low": None, "high": None} for key in columns}
    rng, means = np.random.default_rng(0), []
    for _ in range(RESAMPLES // RESAMPLES_AT_ONCE):
        draws = rng.integers(users, size=(RESAMPLES_AT_ONCE, users))
        means.append(np.stack([np.bincount(draw, minlength=users) for draw in draws]) @ values)
    low, high = np.quantile(np.vstack(means) / users, [0.025, 0.975], axis=0)
    mean = values.mean(0)
    table = np.stack([mean, np.minimum(low, mean), np.maximum(high, mean)], axis=1).tolist()
    return {
        key: {"value": value, "low": lower, "high": upper}
        for key, (value, lower, upper) in zip(columns, table, strict=True)
    }


def verdict(
    difference: Interval,
    baseline: str,
    users: int,
    remedy: str,
    unit: str = "user",
    metric: str = "NDCG@10",
    *,
    rival: str = "",
    is_loss: bool = False,
) -> tuple[Verdict, str]:
    """`better`, `worse` or `unclear`, and the same in a sentence. `rival` rewords the baseline."""
    people = f"{users:,} {unit}{'' if users == 1 else 's'}"
    value, low, high = difference["value"], difference["low"], difference["high"]
    if users < FEWEST_USERS or low is None or high is None:
        return "unclear", f"Too few {unit}s to tell: only {people} could be scored. {remedy}"
    comma, rival = "" if rival else ",", rival or f"the best baseline, {system_name(baseline)}"
    figures = f"{metric} differs by {value:+.4f} (95% interval {low:+.4f} to {high:+.4f}, {people})"
    if low == high == 0:
        return "unclear", f"The final list scores exactly as {rival}{comma} does on all {people}."
    low, high = (-high, -low) if is_loss else (low, high)
    if low > 0:
        return "better", f"The final list is better than {rival}: {figures}."
    if high < 0:
        return "worse", f"The final list is worse than {rival}: {figures}."
    advice = f" That is too few {unit}s to see a small gain. {remedy}" if users < FEW_USERS else ""
    return "unclear", f"The final list and {rival}{comma} are too close to tell: {figures}.{advice}"
