"""Trains the ranker on the candidates of a window that retrieval and the counts have not seen."""

import math
from typing import Any

import numpy as np

from recsys.data.arrays import FloatArray
from recsys.evaluation.ground_truth import Holdout
from recsys.evaluation.metrics import NDCG, RECALL
from recsys.evaluation.scoring import RankingExamples
from recsys.evaluation.selection import Selection, ValidationSet, choose
from recsys.models.framework import tf
from recsys.models.optimizer import NEVER, LearningRateDecay, SparseOptimizer
from recsys.models.ranking.ranker import Ranker, listwise_softmax
from recsys.pipelines.training.fit import (
    STEPS_PER_EXECUTION,
    Context,
    Fit,
    Record,
    Stopping,
    run_fit,
)

JURY_SHARE = 1 / 3
FEWEST_CONTESTS = 5
LISTS_PER_STEP, FEWEST_STEPS = 64, 32
PATIENCE, MARGIN = 2, 0.0005
HALVED_AFTER = 200
"""Steps until the learning rate is half its first value."""
STANDARDISED_LISTS = 2000
LISTS_AT_ONCE = 512
TITLES = {
    "ranker": "Training the ranker",
    "ranker_roll_forward": "Retraining the ranker on all validation windows",
    "ranker_update": "Updating the ranker",
}


def divide(
    windows: list[RankingExamples], latest: Holdout
) -> tuple[RankingExamples, Holdout, ValidationSet]:
    """What the ranker learns from, and who judges it.

    The latest validation window judges if there are earlier ones, since only a later window
    shows whether the ranker has learned a passing fashion. A single window is divided by user.
    """
    *earlier, last = windows
    if earlier:
        return RankingExamples.joined(earlier), latest, ValidationSet(last, latest.answers)
    jurors = latest.take(np.arange(math.ceil(len(latest) * JURY_SHARE)))
    is_juror = last.users < len(jurors)
    return last.take(~is_juror), jurors, ValidationSet(last.take(is_juror), jurors.answers)


class RankerTrainer:
    """Runs on the chief alone: a window's users are a bounded sample."""

    def __init__(self, ranker: Ranker, context: Context) -> None:
        self._ranker, self._context = ranker, context
        self._settings, self._seed = context.job.config.ranker, context.job.config.seed
        self._rate = LearningRateDecay(self._settings.learning_rate, HALVED_AFTER)
        optimizer, debug = SparseOptimizer(self._rate), context.job.debug
        optimizer.build(ranker.trainable_variables)
        steps = 1 if debug else STEPS_PER_EXECUTION
        ranker.compile(optimizer, run_eagerly=debug, steps_per_execution=steps)
        self.selected = Record(done=True)
        self._initial = [variable.numpy() for variable in ranker.state]
        features = tf.TensorSpec([None, None, *ranker.centre.shape])
        self._score = tf.function(ranker.call, input_signature=[features], autograph=False)

    def select(
        self, lessons: RankingExamples, jury: ValidationSet, baselines: list[str]
    ) -> Selection:
        """Train until the jury sees no more gain, and let it choose what to serve."""
        if min(len(lessons), len(jury.contests)) < FEWEST_CONTESTS:
            return choose(jury, None, baselines)

        def figures(scores: FloatArray) -> dict[str, float]:
            values = jury.measure(scores)
            return {metric: values[metric] for metric in (NDCG, RECALL)}

        def validate() -> tuple[float, dict[str, float]]:
            # The loss decides, since it is far steadier than NDCG on a few hundred users.
            scores = np.where(jury.contests.rows >= 0, self._scores(jury.contests), -1e4)
            loss = float(listwise_softmax(jury.contests.gains, scores, None))
            return -loss, figures(scores) | {"loss": loss}

        lines = {name: figures(jury.rule(name)) for name in ("retrieval", *baselines)}
        stopping = Stopping(validate, PATIENCE, MARGIN, lines)
        self.selected = self._fit("ranker", lessons, self._settings.epochs, stopping)
        return choose(jury, self._scores(jury.contests), baselines)

    def retrain(self, name: str, lessons: RankingExamples) -> None:
        """Start again on more users. The rate falls to zero, so it takes a few more epochs."""
        if self.selected.curve:
            self._fit(name, lessons, math.ceil(1.5 * self.selected.best), None)

    def _fit(
        self, name: str, contests: RankingExamples, epochs: int, stopping: Stopping | None
    ) -> Record:
        for variable, values in zip(self._ranker.state, self._initial, strict=True):
            variable.assign(values)
        sample = contests.take(np.arange(0, len(contests), len(contests) // STANDARDISED_LISTS + 1))
        self._ranker.adapt(sample.features[sample.rows >= 0].astype(np.float32))
        size = int(np.clip(len(contests) // FEWEST_STEPS, 8, LISTS_PER_STEP))
        steps = -(-len(contests) // size)
        self._rate.last_step.assign(NEVER if stopping else epochs * steps)
        fit = Fit(
            name=name,
            title=TITLES[name],
            log_name=name,
            dataset=lambda epoch: _dataset(contests, (steps, size), self._seed, epoch),
            steps=steps,
            examples=steps * size,
            epochs=range(epochs),
            stopping=stopping,
        )
        return run_fit(self._ranker, fit, self._context)

    def _scores(self, contests: RankingExamples) -> FloatArray:
        parts = np.split(contests.features, range(LISTS_AT_ONCE, len(contests), LISTS_AT_ONCE))
        return np.concatenate([self._score(tf.cast(part, tf.float32)) for part in parts])


def _dataset(contests: RankingExamples, shape: tuple[int, int], seed: int, first_epoch: int) -> Any:
    """Epochs of `shape[0]` batches of `shape[1]` lists, without end."""
    tensors = {"features": contests.features, "gains": contests.gains, "mask": contests.rows >= 0}
    tensors = {name: tf.constant(values) for name, values in tensors.items()}

    def batches(epoch: tf.Tensor) -> tf.data.Dataset:
        places = tf.range(shape[0] * shape[1]) % len(contests)
        order = tf.random.experimental.stateless_shuffle(places, tf.stack([seed, epoch]))
        return tf.data.Dataset.from_tensor_slices(tf.reshape(order, shape))

    def batch(lists: tf.Tensor) -> dict[str, tf.Tensor]:
        # With open sizes, every fit runs one trace, and so rounds alike whichever came first.
        return {
            name: tf.raw_ops.PlaceholderWithDefault(
                input=tf.gather(values, lists), shape=[None, None, *values.shape[2:]]
            )
            for name, values in tensors.items()
        }

    return tf.data.Dataset.counter(first_epoch).flat_map(batches).map(batch).prefetch(4)
