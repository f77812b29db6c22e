"""What the functions of a recipe are told, so that they can size their layers."""

from collections.abc import Mapping
from dataclasses import dataclass

from recsys.config import Config
from recsys.framework import tf_keras


@dataclass(frozen=True)
class DataSpec:
    """For the two towers. Each `num_` is the `input_dim` of an `Embedding` for that input.

    Index 0 stands for padding and for whatever is unknown, as with Keras's lookup layers.
    """

    num_users: int
    num_items: int
    num_user_tokens: int
    num_item_tokens: int
    num_context_tokens: int
    user_components: int
    """How many `components` a user has: those of the columns that hold vectors."""
    item_components: int
    weighted_events: bool
    """Whether some events weigh more than others."""
    dim: int
    """`retrieval.dim`, or the width that suits the catalogue."""
    config: Config


@dataclass(frozen=True)
class RankerSpec:
    """For a ranker: that of the main list, or that of carts."""

    features: tuple[str, ...]
    """The names of the network's input columns."""
    objectives: Mapping[str, str]
    """The names of its output columns, each with the feature that orders best untrained."""
    regularizer: tf_keras.regularizers.Regularizer
    """An L2 penalty for kernels, which is stronger the fewer lists there are to learn from."""
    config: Config
