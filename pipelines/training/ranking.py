"""Trains the ranker on the candidates of windows that retrieval and the counts have not seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recsys.data.arrays import FloatArray
from recsys.data.ranking_examples import RankingExamples
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.metrics import NDCG, RECALL, accuracy, top
from recsys.evaluation.results import Served
from recsys.evaluation.scoring import score
from recsys.evaluation.selection import ValidationSet, blend_of, overruled, select
from recsys.features.groups import OF_TRAINED_IDS
from recsys.framework import tf, traceable
from recsys.models.base import weights_of
from recsys.models.ranking import PADDING_SCORE
from recsys.models.ranking_data import packed_features, ranking_dataset, unpack_features
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.fit import EarlyStopping, Fit, FitHistory, compile_model, run_fit
from recsys.pipelines.training.schedules import WeightDecay, decaying
from recsys.pipelines.training.snapshot import Snapshot, TrainedRanker
from recsys.plan import RankingPlan
from recsys.sources.defaults import LEAN_BUDGETS

VALIDATION_SHARE = 1 / 3
"""Of a single window's users: enough to choose by, and the most are left to learn from."""
FEWEST_EXAMPLES = 5
"""With fewer lists, a ranker could only learn noise."""
LISTS_PER_STEP, FEWEST_STEPS, MOST_STEPS = 64, 32, 256
"""Of many examples, an epoch takes a sample: the ranker is small, and soon has learned."""
PATIENCE, MARGIN = 2, 0.0005
"""Epochs to wait for the loss to fall by this share. The loss is steady, so the share is small."""
RETRAINING_LISTS, RETRAINING_STEPS, FEWEST_EPOCHS = 1000, 192, 2
"""Rolling forward moves a trained ranker to the latest window without fitting its noise."""
STANDARDISED_LISTS = 2000
"""Hundreds of thousands of candidates, which settle every mean."""
CANDIDATES_AT_ONCE = 50_000
"""Bounds the memory of the unpacked features."""
TRIMMING_USERS, TRIMMING_LOSS = 5000, 0.005
"""So many users tell a loss of this share of NDCG@10, which is within the seeds' spread."""
TITLES = {
    "ranker": "Training the ranker",
    "ranker_roll_forward": "Rolling the ranker forward",
    "cart_ranker": "Training the ranker of carts",
    "ranker_update": "Updating the ranker",
}


@dataclass(frozen=True)
class SelectedRanker:
    """What validation chose to serve."""

    ranker: TrainedRanker
    blend: list[float]
    served: Served
    history: FitHistory
    validation: Holdout
    """The users who chose it."""
    quality: np.ndarray
    """Its NDCG@10 for each of their requests."""

    def overruled(self, baseline: str) -> Self:
        """Serve the baseline that the final list lost to in the test window."""
        blend = blend_of(self.ranker.plan, baseline)
        ranker = replace(
            self.ranker, weights=[np.array(blend, np.float32), *self.ranker.weights[1:]]
        )
        return replace(self, ranker=ranker, blend=blend, served=overruled(self.served, baseline))

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        served = snapshot.served | {"recommend": self.served["name"]}
        return replace(snapshot.with_ranker("rank", self.ranker), served=served)


class RankerTrainer:
    """Runs on the chief alone: a window's users are a bounded sample."""

    def __init__(
        self, snapshot: Snapshot, context: Context, name: str = "ranker", rate_factor: float = 1
    ) -> None:
        stage = snapshot.module.stages["rank_cart" if name == "cart_ranker" else "rank"]
        self._plan, self._context, self._name = stage.plan, context, name
        self._settings, self._seed = snapshot.data.config.ranker, snapshot.data.config.seed
        self._decay = WeightDecay()
        self._ranker = ranker = stage.new_ranker(self._decay)
        optimizer, self._rate = decaying(
            ranker.optimizer, self._settings.learning_rate, rate_factor
        )
        compile_model(ranker, optimizer, context.debug)
        features = tf.TensorSpec([None, len(stage.plan.features)])
        self._score = traceable(lambda each: ranker(each)).get_concrete_function(features)

    def select(
        self,
        earlier: list[RankingExamples],
        last: list[RankingExamples],
        latest: Holdout,
        epochs: int,
    ) -> SelectedRanker:
        """Train until validation sees no more gain, and let it choose what to serve.

        `last` has the examples of the `latest` window, and then any that were made up from it.
        """
        training, users, held = _train_validation_split(earlier, last, latest)
        validation = ValidationSet(held, users.truth, self._plan)
        history, scores = FitHistory(done=True), None
        if min(sum(map(len, training)), len(held)) >= FEWEST_EXAMPLES:
            self._standardise(training)
            history = self._fit(self._name, training, epochs, self._stop(validation))
            scores = self._scores(held)
        blend, served = select(validation, scores)
        ranker, quality = self._trained(blend, self._plan), _quality(held, users, scores, blend)
        return SelectedRanker(ranker, blend, served, history, users, quality)

    def retrain(
        self, name: str, selected: SelectedRanker, windows: list[list[RankingExamples]]
    ) -> SelectedRanker:
        """Go on from the last fit, at a rate that falls to zero. Only a ranker that is served."""
        if not selected.blend[0]:
            return selected
        examples = retraining_examples(windows, self._plan.features)
        epochs = max(FEWEST_EPOCHS, round(RETRAINING_STEPS / _epoch_shape(examples)[0]))
        self._standardise(examples)
        self._fit(name, examples, min(epochs, self._settings.epochs), None)
        return replace(selected, ranker=self._trained(selected.blend, selected.ranker.plan))

    def fine_tune(self, earlier: TrainedRanker, examples: RankingExamples) -> TrainedRanker:
        """Go on from a stored ranker, if it is served, with its features standardised as before."""
        blend, *parameters = map(np.asarray, earlier.weights)
        if not blend[0] or len(examples) < FEWEST_EXAMPLES:
            return earlier
        for variable, values in zip(weights_of(self._ranker), parameters, strict=True):
            variable.assign(values)
        self._fit(self._name, [examples], min(FEWEST_EPOCHS, self._settings.epochs), None)
        return self._trained(blend.tolist(), earlier.plan)

    def _trained(self, blend: list[float], plan: RankingPlan) -> TrainedRanker:
        parameters = [variable.numpy() for variable in weights_of(self._ranker)]
        return TrainedRanker([np.array(blend, np.float32), *parameters], plan)

    def _stop(self, validation: ValidationSet) -> EarlyStopping:
        examples = validation.examples

        def figures(scores: FloatArray) -> dict[str, float]:
            values = validation.measure(scores)
            return {metric: values[metric] for metric in (NDCG, RECALL)}

        def validate() -> tuple[float, dict[str, float]]:
            # The loss decides, since it is far steadier than NDCG on a few hundred users.
            scores = self._scores(examples)
            gains = examples.padded(examples.gains)
            loss = float(self._ranker.task(gains, examples.padded(scores, PADDING_SCORE)))
            return -loss, figures(scores) | {"loss": loss}

        rivals = ("retrieval", *self._plan.baselines)
        lines = {name: figures(validation.scorer(name)) for name in rivals}
        return EarlyStopping(validate, PATIENCE, MARGIN, lines)

    def _fit(
        self,
        name: str,
        examples: list[RankingExamples],
        epochs: int,
        stopping: EarlyStopping | None,
    ) -> FitHistory:
        steps, size = _epoch_shape(examples)
        self._decay.suit(sum(map(len, examples)))
        if stopping is None:
            self._rate.anneal(int(self._ranker.optimizer.iterations), epochs * steps)
        is_main = name == self._name != "cart_ranker"
        fit = Fit(
            name=name,
            title=TITLES[name],
            log_name=name,
            dataset=lambda epoch: ranking_dataset(examples, (steps, size), self._seed, epoch),
            steps=steps,
            examples=steps * size,
            epochs=range(epochs),
            stopping=stopping,
            callbacks=self._context.callbacks.get("ranker", ()) if is_main else (),
        )
        return run_fit(self._ranker, fit, self._context)

    def _standardise(self, examples: list[RankingExamples]) -> None:
        count = sum(map(len, examples))
        sample = RankingExamples.picked(
            examples, np.arange(0, count, count // STANDARDISED_LISTS + 1)
        )
        features = unpack_features(*packed_features(sample)).numpy()
        self._ranker.standardization.adapt(features, self._unused(sample))

    def _unused(self, sample: RankingExamples) -> list[bool]:
        """The towers' features, if most chosen items are newer than the towers.

        They would then mark an item as old, and mislead just after a training, when all have them.
        """
        names = self._plan.features
        mostly_new = _chooses_mostly_new_items(sample, names)
        return [mostly_new and name.startswith(OF_TRAINED_IDS) for name in names]

    def _scores(self, examples: RankingExamples) -> FloatArray:
        packed, centres, scales, owners = packed_features(examples)
        edges = range(CANDIDATES_AT_ONCE, len(owners), CANDIDATES_AT_ONCE)
        parts = zip(np.split(packed, edges), np.split(owners, edges), strict=True)
        features = (unpack_features(part, centres, scales, own) for part, own in parts)
        return np.concatenate([self._score(each) for each in features])


def trim_candidates(snapshot: Snapshot, selected: SelectedRanker) -> SelectedRanker:
    """Serve a large catalogue from fewer candidates, if that costs next to no quality."""
    if not (snapshot.index_info and snapshot.index_info.partitioned):
        return selected
    users = selected.validation.head(TRIMMING_USERS)

    def quality(ranker: TrainedRanker) -> float:
        lists = score(snapshot.with_ranker("rank", ranker).pipeline, users).lists["final"]
        return accuracy(lists, users.truth)[NDCG].sum()

    enough = (1 - TRIMMING_LOSS) * quality(selected.ranker)
    for budgets in LEAN_BUDGETS:
        lean = replace(selected.ranker, plan=selected.ranker.plan.with_budgets(budgets))
        if 0 < enough <= quality(lean):
            return replace(selected, ranker=lean)
    return selected


def retraining_examples(
    windows: list[list[RankingExamples]], features: Sequence[str]
) -> list[RankingExamples]:
    """Of as few of the latest windows as give enough lists: they are most like the time to come.

    Where items turn over within a window, as news does, all windows count. The items of the latest
    will be gone too, and however many its lists, they show the rise and fall of only a few.
    """
    turns_over = _chooses_mostly_new_items(windows[-1][0], features)
    examples: list[RankingExamples] = []
    for window in reversed(windows):
        if turns_over or sum(map(len, examples)) < RETRAINING_LISTS:
            examples += window
    return examples


def _quality(
    held: RankingExamples, users: Holdout, ranker: FloatArray | None, blend: list[float]
) -> np.ndarray:
    """NDCG@10 of the served blend for each request: 0 where no candidate is relevant."""
    scores = held.scorers @ np.array(blend[1:]) + (0 if ranker is None else blend[0] * ranker)
    lists = top(held.padded(held.rows, -1), held.padded(scores), held.padded(held.gains))
    quality = np.zeros(len(users))
    quality[held.requests] = accuracy(lists, users.truth.take(held.requests))[NDCG]
    return quality


def _chooses_mostly_new_items(examples: RankingExamples, features: Sequence[str]) -> bool:
    is_new = examples.feature(features.index("is_new")) > 0.5
    return bool(examples.gains[is_new].sum() > examples.gains.sum() / 2)


def _epoch_shape(examples: list[RankingExamples]) -> tuple[int, int]:
    """The steps of an epoch, and the lists of a step."""
    count = sum(map(len, examples))
    size = int(np.clip(count // FEWEST_STEPS, 8, LISTS_PER_STEP))
    return min(-(-count // size), MOST_STEPS), size


def _train_validation_split(
    earlier: list[RankingExamples], last: list[RankingExamples], latest: Holdout
) -> tuple[list[RankingExamples], Holdout, RankingExamples]:
    """The training examples, the validation users, and those users' examples.

    The latest window validates if there are earlier ones, since only a later window shows
    whether the ranker has learned a passing fashion. A single window is divided by user.
    """
    real, *made_up = last
    if earlier:
        return earlier, latest, real
    users = latest.head(math.ceil(len(latest) * VALIDATION_SHARE))
    is_held = real.requests < len(users)
    return [real.take(~is_held), *made_up], users, real.take(is_held)
