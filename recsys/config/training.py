"""Settings for splitting, training and indexing."""

from typing import Literal, Self

from pydantic import Field, model_validator

from recsys.config.section import Section


class ObjectiveConfig(Section):
    """What the run's lists are for."""

    event: str | None = Field(
        default=None,
        description="The kind of event that the lists and the verdict are for, such as "
        "`purchase`. All others remain evidence. Unset: any positive event, by its weight.",
    )
    value: str | None = Field(
        default=None,
        description="A column of the events or the items, such as `price`. Lists are then for "
        "its expected sum.",
    )


class SplitConfig(Section):
    """Which events are held out to judge the models."""

    method: Literal["time", "leave_last_out", "none"] | None = Field(
        default=None,
        description="`time` if the log has times, otherwise `leave_last_out`. "
        "`none` holds out a validation window but no test window.",
    )
    days: float | None = Field(
        default=None,
        gt=0,
        le=36_500,
        description="Length of the validation window and of the test window. "
        "Unset: 14, shorter for a short log, longer for a thin one.",
    )
    horizon_hours: float | None = Field(
        default=None,
        gt=0,
        le=36_500 * 24,
        description="How far ahead the lists should be right; at most a window. "
        "Unset: how long the log's items stay popular.",
    )
    max_users: int = Field(
        default=30_000,
        ge=1,
        description="Requests sampled from a window for scoring and the ranker.",
    )

    @model_validator(mode="after")
    def _horizon_fits(self) -> Self:
        # The slack allows for rounding, since a run writes both into its `config.toml`.
        if self.days and self.horizon_hours and self.horizon_hours > 24.001 * self.days:
            raise ValueError("horizon_hours is longer than days. Lower the one or raise the other")
        return self


class RetrievalConfig(Section):
    """The two-tower model."""

    epochs: int = Field(
        default=30, ge=1, description="Upper limit; training stops early on validation quality."
    )
    dim: int | None = Field(
        default=None,
        ge=2,
        le=1024,
        description="Width of query and item vectors. Unset: 128, or 64 from 50,000 items.",
    )
    history: int = Field(
        default=20, ge=1, le=1000, description="Latest events that the query tower reads."
    )
    batch_size: int = Field(default=512, ge=2, description="Examples a step, over all replicas.")
    negatives: int = Field(
        default=1024, ge=0, description="Uniformly drawn negatives a step, beside the batch's own."
    )
    learning_rate: float = Field(default=0.002, gt=0, description="Step size of the optimiser.")
    temperature: float = Field(
        default=0.1, ge=0.02, le=10, description="Divides the cosine before the softmax."
    )
    dropout: float = Field(default=0.15, ge=0, lt=1, description="Dropout in the query tower.")


class RankerConfig(Section):
    """The model that orders the candidates."""

    epochs: int = Field(
        default=20, ge=1, description="Upper limit; training stops early on validation quality."
    )
    learning_rate: float = Field(default=0.01, gt=0, description="First step size; it then decays.")


class IndexConfig(Section):
    """The nearest-neighbour index in the bundle."""

    kind: Literal["scann", "exact"] = Field(
        default="scann", description="ScaNN, or exact search in plain TensorFlow ops."
    )
    recall: float = Field(
        default=0.95, gt=0, le=1, description="Share of the true neighbours that it must find."
    )


class TrainConfig(Section):
    """Where training runs."""

    strategy: Literal["auto", "mirrored", "multi_worker"] = Field(
        default="auto",
        description="`auto` mirrors over several GPUs and otherwise uses one device; "
        "`multi_worker` reads the cluster from `TF_CONFIG`.",
    )
