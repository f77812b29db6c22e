"""Turns prices into what is added to a score, which is the logarithm of a chance."""

import numpy as np

from recsys.data.arrays import FloatArray

LEAST_SHARE = 1e-3
"""Of the median. What is free goes to the end of a list, and still has a finite score."""


def log_values(values: np.ndarray) -> FloatArray:
    """An item without a value gets the median.

    >>> [round(float(each), 3) for each in np.exp(log_values(np.array([2, np.nan, 8, 0])))]
    [2.0, 5.0, 8.0, 0.005]
    """
    positive = values[np.isfinite(values) & (values > 0)]
    usual = np.median(positive) if len(positive) else 1.0
    filled = np.where(np.isfinite(values), values, usual)
    return np.log(filled.clip(LEAST_SHARE * usual)).astype(np.float32)
