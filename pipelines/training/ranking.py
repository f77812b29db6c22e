"""Trains the ranker on the candidates of windows that retrieval and the counts have not seen."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from recsys.data.arrays import FloatArray
from recsys.data.ranking_examples import RankingExamples
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.metrics import NDCG, RECALL, accuracy
from recsys.evaluation.results import Served
from recsys.evaluation.scenarios import Scenario
from recsys.evaluation.scoring import score
from recsys.evaluation.selection import (
    ValidationSet,
    blend_of,
    choose_served,
    overruled,
    select_main,
)
from recsys.features.exposure import IGNORED
from recsys.features.groups import OF_TRAINED_ITEMS
from recsys.framework import tf, traceable
from recsys.models.base import weights_of
from recsys.models.ranking_data import (
    list_inputs,
    packed_features,
    ranking_dataset,
    unpack_features,
)
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.fit import EarlyStopping, Fit, FitHistory, compile_model, run_fit
from recsys.pipelines.training.ranker_lists import (
    FEWEST_EXAMPLES,
    SAMPLED_LISTS,
    RankerLists,
    Windows,
    chooses_mostly_new_items,
    retraining_examples,
)
from recsys.pipelines.training.schedules import WeightDecay, decaying
from recsys.pipelines.training.snapshot import Snapshot, TrainedRanker
from recsys.plan import RankingPlan
from recsys.sources.defaults import LEAN_BUDGETS

LISTS_PER_STEP, FEWEST_STEPS, MOST_STEPS = 64, 32, 256
"""Of many examples, an epoch takes a sample: the ranker is small, and soon has learned."""
PATIENCE, MARGIN = 2, 0.0005
"""Epochs to wait for the loss to fall by this share. The loss is steady, so the share is small."""
RETRAINING_STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 512, 2, 4
"""Of rolling forward. With half as many, lists are up to a percent worse."""
LISTS_AT_ONCE = 64
"""Of validation. Their unpacked features fit the processor's cache."""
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
    served: Served
    history: FitHistory
    validation: Holdout
    """The users who chose it."""
    quality: np.ndarray
    """Its NDCG@10 for each of their requests."""
    others: dict[str, Served] = field(default_factory=dict)
    """For the other scenarios, by their keys in a bundle's `served`."""

    @property
    def every_served(self) -> dict[str, Served]:
        return self.others | {"recommend": self.served}

    @property
    def names(self) -> dict[str, str]:
        return {key: each["name"] for key, each in self.every_served.items()}

    def overruled(self, baseline: str, key: str = "recommend") -> Self:
        """Serve the baseline that the final list lost to in the test window."""
        if key in self.others:
            return replace(self, others=self.others | {key: overruled(self.others[key], baseline)})
        blend = blend_of(self.ranker.plan, baseline)
        ranker = replace(
            self.ranker, weights=[np.array(blend, np.float32), *self.ranker.weights[1:]]
        )
        return replace(self, ranker=ranker, served=overruled(self.served, baseline))

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        served = snapshot.served | self.names
        return replace(snapshot.with_ranker("rank", self.ranker), served=served)


class RankerTrainer:
    """Runs on the chief alone: a window's users are a bounded sample."""

    def __init__(
        self, snapshot: Snapshot, context: Context, name: str = "ranker", rate_factor: float = 1
    ) -> None:
        stage = snapshot.module.stages["rank_cart" if name == "cart_ranker" else "rank"]
        self._plan, self._context, self._name = stage.plan, context, name
        self._settings, self._seed = snapshot.data.config.ranker, snapshot.data.config.seed
        self._tasks, self._linked, self._decay = stage.design.tasks, stage.linked, WeightDecay()
        self._ranker = ranker = stage.new_ranker(self._decay)
        optimizer, self._rate = decaying(
            ranker.optimizer, self._settings.learning_rate, rate_factor
        )
        compile_model(ranker, optimizer, context.debug)
        features = tf.TensorSpec([None, len(stage.plan.features)])
        self._score = traceable(lambda each: ranker(each)).get_concrete_function(features)
        self._learned = self._tasks.objectives[: self._score.output_shapes[1]]
        """A recipe's network may have a head for only the first objective."""
        rated = (n for n, each in enumerate(self._learned) if each.task == "rating")
        self._rating_head = next(rated, None)

    def select(
        self, windows: Mapping[Scenario, Windows], latest: Mapping[Scenario, Holdout], epochs: int
    ) -> SelectedRanker:
        """Train until validation sees no more gain, and let it choose what serves each scenario.

        The first is the main one. `latest` has the holdouts of the last of the `windows`.
        """
        lists = {each: RankerLists.of(windows[each], latest[each]) for each in windows}
        (first, main), *others = lists.items()
        taught = [each for scenario, each in lists.items() if self._has_head(scenario)]
        history = FitHistory(done=True)
        if any(each.is_enough for each in taught):
            training = RankingExamples.joined([each.training for each in taught])
            self._standardise(training, main.training)
            history = self._fit(self._name, training, epochs, self._stop(first, taught))
        served, quality = self._choose(first, main, is_main=True)
        chosen = {each.key(self._tasks): self._choose(each, its)[0] for each, its in others}
        ranker = self._trained(blend_of(self._plan, served["name"]), self._plan)
        return SelectedRanker(ranker, served, history, main.users, quality, chosen)

    def retrain(
        self, name: str, selected: SelectedRanker, windows: Mapping[Scenario, Windows]
    ) -> SelectedRanker:
        """Go on from the last fit, at a rate that falls to zero. Only a ranker that is served.

        Nothing validates this fit, so it is no longer than the one that validation chose.
        """
        if "ranker" not in selected.names.values():
            return selected
        features = self._plan.features
        parts = [
            retraining_examples(*each, features)
            for each in windows.items()
            if self._has_head(each[0])
        ]
        examples = RankingExamples.joined(parts)
        useful = min(RETRAINING_STEPS // _epoch_shape(examples)[0], selected.history.best)
        epochs = np.clip(useful, FEWEST_EPOCHS, MOST_EPOCHS)
        self._standardise(examples, parts[0])
        self._fit(name, examples, min(int(epochs), self._settings.epochs), None)
        blend = blend_of(self._plan, selected.served["name"])
        return replace(selected, ranker=self._trained(blend, selected.ranker.plan))

    def fine_tune(
        self, earlier: TrainedRanker, lists: Mapping[Scenario, RankingExamples], is_served: bool
    ) -> TrainedRanker:
        """Go on from a stored ranker, with its features standardised as before."""
        blend, *parameters = map(np.asarray, earlier.weights)
        examples = RankingExamples.joined([lists[each] for each in lists if self._has_head(each)])
        if not (blend[0] or is_served) or len(examples) < FEWEST_EXAMPLES:
            return earlier
        for variable, values in zip(weights_of(self._ranker), parameters, strict=True):
            variable.assign(values)
        self._fit(self._name, examples, min(FEWEST_EPOCHS, self._settings.epochs), None)
        return self._trained(blend.tolist(), earlier.plan)

    def _has_head(self, scenario: Scenario) -> bool:
        return not self._learned or scenario.objective in self._learned

    def _rivals(self, scenario: Scenario) -> tuple[str, ...]:
        return self._plan.rivals.get(scenario.key(self._tasks), self._plan.baselines)

    def _choose(
        self, scenario: Scenario, lists: RankerLists, is_main: bool = False
    ) -> tuple[Served, np.ndarray]:
        """What serves a scenario, and its quality for each validation request."""
        validation, quality = ValidationSet(lists.held, lists.users.truth, self._plan), {}
        if lists.is_enough and self._has_head(scenario):
            quality["ranker"] = validation.quality(self._served_scores(lists.held))
        rivals = self._rivals(scenario)
        is_main_list = is_main and scenario.objective.task == "catalogue"
        for name in ("retrieval", *rivals) if is_main_list else rivals:
            quality[name] = validation.quality(validation.scorer(name))
        served = select_main(quality) if is_main_list else choose_served(quality, rivals[-1])
        return served, quality[served["name"]]

    def _trained(self, blend: list[float], plan: RankingPlan) -> TrainedRanker:
        parameters = [variable.numpy() for variable in weights_of(self._ranker)]
        return TrainedRanker([np.array(blend, np.float32), *parameters], plan)

    def _stop(self, main: Scenario, lists: list[RankerLists]) -> EarlyStopping:
        """The figures that are logged are those of the first `lists`."""
        validation = ValidationSet(lists[0].held, lists[0].users.truth, self._plan)
        held = RankingExamples.joined([each.held for each in lists])
        batch = list_inputs(held, self._rating_head)

        def figures(scores: FloatArray) -> dict[str, float]:
            values = validation.measure(scores)
            return {metric: values[metric] for metric in (NDCG, RECALL)}

        def validate() -> tuple[float, dict[str, float]]:
            # The loss decides, since it is far steadier than NDCG on a few hundred users.
            scores = self._scores(held)
            loss = float(self._ranker.list_loss(scores, tf.nest.map_structure(tf.constant, batch)))
            return -loss, figures(scores[: len(lists[0].held.rows)]) | {"loss": loss}

        rivals = ("retrieval", *self._rivals(main))
        lines = {name: figures(validation.scorer(name)) for name in rivals}
        return EarlyStopping(validate, PATIENCE, MARGIN, lines)

    def _fit(
        self, name: str, examples: RankingExamples, epochs: int, stopping: EarlyStopping | None
    ) -> FitHistory:
        steps, size = _epoch_shape(examples)
        self._decay.suit(len(examples))
        if stopping is None:
            self._rate.anneal(int(self._ranker.optimizer.iterations), epochs * steps)
        is_main = name == self._name != "cart_ranker"
        fit = Fit(
            name=name,
            title=TITLES[name],
            log_name=name,
            dataset=partial(
                ranking_dataset, examples, (steps, size), self._seed, self._rating_head
            ),
            steps=steps,
            examples=steps * size,
            epochs=range(epochs),
            stopping=stopping,
            callbacks=self._context.callbacks.get("ranker", ()) if is_main else (),
        )
        return run_fit(self._ranker, fit, self._context)

    def _standardise(self, examples: RankingExamples, main: RankingExamples) -> None:
        features = unpack_features(*packed_features(examples.sample(SAMPLED_LISTS))).numpy()
        self._ranker.standardization.adapt(features, self._unused(main))

    def _unused(self, examples: RankingExamples) -> list[bool]:
        """The features of towers and links, if most chosen items are newer than those.

        They would then mark an item as old, and mislead just after a training, when all have them.
        """
        names = self._plan.features
        mostly_new = chooses_mostly_new_items(examples, names)
        of_trained = {*self._linked, *(n for n in names if n.startswith(OF_TRAINED_ITEMS))}
        return [n == IGNORED or (mostly_new and n in of_trained) for n in names]

    def _scores(self, examples: RankingExamples) -> FloatArray:
        """Each candidate's, by the head of its list."""
        features = (unpack_features(*packed_features(b)) for b in examples.batches(LISTS_AT_ONCE))
        heads = np.concatenate([self._score(each) for each in features])
        return heads[np.arange(len(heads)), examples.heads.repeat(examples.lengths)]

    def _served_scores(self, examples: RankingExamples) -> FloatArray:
        """For lists of one head. A rating is on its scale."""
        scores, scale = self._scores(examples), self._tasks.ratings
        is_rating = self._rating_head in examples.heads[:1].tolist()
        return scale.mean + scale.spread * scores if scale and is_rating else scores


def trim_candidates(snapshot: Snapshot, selected: SelectedRanker) -> SelectedRanker:
    """Serve a large catalogue from fewer candidates, if that costs next to no quality."""
    objective = snapshot.data.objectives[0]
    if not (snapshot.index_info and snapshot.index_info.partitioned) or objective.task == "shown":
        return selected
    users = selected.validation.head(TRIMMING_USERS)

    def quality(ranker: TrainedRanker) -> float:
        pipeline_at = partial(snapshot.with_ranker("rank", ranker).pipeline, objective=objective)
        lists = score(pipeline_at, users).lists["final"]
        return accuracy(lists, users.truth)[NDCG].sum()

    enough = (1 - TRIMMING_LOSS) * quality(selected.ranker)
    for budgets in LEAN_BUDGETS:
        lean = replace(selected.ranker, plan=selected.ranker.plan.with_budgets(budgets))
        if 0 < enough <= quality(lean):
            return replace(selected, ranker=lean)
    return selected


def _epoch_shape(examples: RankingExamples) -> tuple[int, int]:
    """The steps of an epoch, and the lists of a step."""
    size = int(np.clip(len(examples) // FEWEST_STEPS, 8, LISTS_PER_STEP))
    return min(-(-len(examples) // size), MOST_STEPS), size
