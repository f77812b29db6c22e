"""What a log's kinds, context, impressions and ratings add to the ranker of the main list."""

from collections.abc import Mapping

import numpy as np

from recsys.data.exposure import WIDTH
from recsys.data.histories import NO_TIME
from recsys.data.tasks import Objective, Tasks
from recsys.features.base import FeatureFunction
from recsys.features.context import ContextLift, own_context, pause
from recsys.features.exposure import IGNORED, ClickRates, own_impressions
from recsys.features.kinds import KindCounts, own_kinds
from recsys.features.ratings import Ratings
from recsys.features.values import ItemValues
from recsys.framework import tf
from recsys.graph.columns import Columns
from recsys.graph.tables import Tables

Tensors = dict[str, tf.Tensor]


def task_features(tasks: Tasks) -> list[FeatureFunction]:
    wanted: list[tuple[object, list[FeatureFunction]]] = [
        (tasks.kinds, [KindCounts(), own_kinds]),
        (tasks.context, [ContextLift(), own_context]),
        (tasks.impressions, [ClickRates(), own_impressions]),
        (tasks.context or tasks.impressions, [pause]),
        (tasks.ratings, [Ratings()]),
        (any(objective.value for objective in tasks.objectives), [ItemValues()]),
    ]
    return [feature for applies, features in wanted if applies for feature in features]


def start_feature(objective: Objective) -> str:
    """The feature that orders an objective's candidates best before anything is learned."""
    by_task = {"shown": "click_rate_months", "rating": "biases"}
    return by_task.get(objective.task, "retrieval")


def head_scores(heads: tf.Tensor, features: Columns, tasks: Tasks) -> tf.Tensor:
    """The ranker's `[users, candidates, objectives]` as they are served."""
    columns = tf.unstack(heads, axis=2)
    for place, objective in enumerate(tasks.objectives[: len(columns)]):
        if objective.task == "shown":
            columns[place] -= features[IGNORED]
        elif objective.task == "rating" and (scale := tasks.ratings):
            ratings = scale.mean + scale.spread * columns[place]
            columns[place] = tf.clip_by_value(ratings, scale.low, scale.high)
    return tf.stack(columns, 2)


def detail_specs(tasks: Tasks) -> dict[str, tf.TensorSpec]:
    """The further inputs of `rank_at`, as `request_details` gives them."""
    shapes: dict[str, tuple[object, tf.DType, list[int]]] = {
        "kinds": (tasks.kinds, tf.int32, []),
        "ratings": (tasks.ratings, tf.float32, []),
        "context": (tasks.context, tf.int32, [len(tasks.context)]),
        "event_context": (tasks.context, tf.int32, [len(tasks.context)]),
        "request_times": (tasks.context or tasks.impressions, tf.int64, []),
        "shown_rows": (tasks.impressions, tf.int32, []),
        "shown_times": (tasks.impressions, tf.int64, []),
        "shown_weights": (tasks.impressions, tf.float32, []),
        "shown_offsets": (tasks.impressions, tf.int64, []),
        "exposure_keys": (tasks.impressions, tf.int64, []),
        "exposure_sums": (tasks.impressions, tf.float32, [WIDTH]),
        "exposure_minutes": (tasks.impressions, tf.int64, []),
    }
    return {
        name: tf.TensorSpec([None, *shape], dtype)
        for name, (applies, dtype, shape) in shapes.items()
        if applies
    }


def blank_details(tasks: Tasks, inputs: Mapping[str, tf.Tensor], tables: Tables) -> Tensors:
    """For a caller who tells only each event's item, time and weight."""
    events, users = tf.size(inputs["rows"]), tf.size(inputs["offsets"]) - 1
    lines = {"context": users, "shown_offsets": users + 1, "event_context": events, "kinds": events}
    specs = detail_specs(tasks)
    blank = {n: tf.zeros([lines.get(n, 0), *s.shape[1:]], s.dtype) for n, s in specs.items()}
    blank |= {"ratings": tf.fill([events], np.nan), "request_times": tf.fill([users], NO_TIME)}
    if tasks.impressions:
        keys = tables["exposure_keys"]
        last = tf.reduce_max(tf.bitwise.bitwise_and(keys, 2**32 - 1))
        blank |= {"exposure_keys": keys, "exposure_sums": tables["exposure_sums"]}
        blank["exposure_minutes"] = tf.fill([users], last)
    return {name: blank[name] for name in specs}
