"""The stages of an update: test the old model on the new events, learn from them, and export.

The rankers are carried over: their features hold no ids and no raw vectors, so they fit newer
towers and counts. That of the main list is fine-tuned on the requests of the test, whose features
come from the old model and so have not seen their answers.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from recsys.data.arrays import FloatArray
from recsys.data.extension import NEW, ExtendedLog
from recsys.data.periods import SplitDataset
from recsys.data.ranking_examples import RankingExamples
from recsys.data.requests import RawFeatures, positions_in
from recsys.data.tasks import Objective
from recsys.devices import without_grappler
from recsys.evaluation import pooling
from recsys.evaluation.comparison import compare
from recsys.evaluation.later import update_holdout
from recsys.evaluation.metrics import accuracy
from recsys.evaluation.objectives import objective_result
from recsys.evaluation.results import (
    Comparison,
    PlacementResult,
    ReadFacts,
    RunMetrics,
    Served,
    UpdateCounts,
    system_name,
)
from recsys.evaluation.scenarios import Scenario, scenarios_of
from recsys.evaluation.scoring import score
from recsys.evaluation.update_verdict import judge_update
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.preflight import explained_memory
from recsys.pipelines.training.ranking import RankerTrainer
from recsys.pipelines.training.retrieval import update_retrieval
from recsys.pipelines.training.retrieval_model import RetrievalModel
from recsys.pipelines.training.snapshot import (
    Snapshot,
    SnapshotBuilder,
    TrainedRanker,
    catalogue_at,
)
from recsys.pipelines.training.stages import check_export, curve, export
from recsys.pipelines.training.state import ModelState, Parent, variable_names
from recsys.pipelines.training.windows import objective_metrics
from recsys.serving.bundle.load import open_bundle
from recsys.serving.bundle.manifest import USERS
from recsys.serving.bundle.users import read_features
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.pipeline import RecommendationPipeline
from recsys.serving.engine.refresh import catalogue_of
from recsys.serving.engine.rules import Rules

FINE_TUNING_RATE = 0.05
"""Of the ranker's learning rate, so that one day cannot undo what weeks have taught."""


@without_grappler()
def run_update(
    log: ExtendedLog,
    parent: Parent,
    counts: UpdateCounts,
    context: Context,
    read: ReadFacts,
    folder: Path,
) -> tuple[RunMetrics, ModelState, pa.Table]:
    """Also gives the scores that later updates may pool with theirs."""
    data, state = log.learned, parent.state
    timed, embedding = context.timed, _user_embedding(data, parent)
    with timed("update"), context.progress.stage("Restoring the models"), explained_memory():
        model = RetrievalModel(data, context, state.model, parent.manifest.serving.plans)
        if embedding is not None:
            model.restore_users(embedding)
    with timed("evaluate"):
        today, scores, objectives, examples = _test(
            log.scored.with_users(embedding), parent, context
        )
        evaluation, facts, notices = judge_update(
            log, counts, parent.manifest, state.lineage, today, scores
        )
    for notice in notices:
        context.progress.notice(notice)
    with timed("update"):
        callbacks = context.callbacks.get("retrieval", ())
        fit = update_retrieval(model, NEW, state.model.epochs, context, callbacks=callbacks)
    with timed("export"), context.progress.stage("Counting, and building the index"):
        snapshot = SnapshotBuilder(data, model.architecture).build(model.towers(NEW))
        snapshot = _with_rankers(snapshot, parent).indexed(parent.manifest.index)
    with timed("ranker_update"):
        trainer = RankerTrainer(snapshot, context, "ranker_update", FINE_TUNING_RATE)
        is_served = any(
            name == "ranker" for key, name in snapshot.served.items() if "objective:" in key
        )
        tuned = trainer.fine_tune(snapshot.rankers["rank"], examples, is_served)
        snapshot = snapshot.with_ranker("rank", tuned)
    results: dict[str, Any] = {
        **read,
        **evaluation,
        "notices": read["notices"] + notices,
        "update": facts,
        "placements": {},
        **objective_metrics(objectives, data.tasks),
        "curves": {"retrieval": curve("update", fit), "baselines": {}, "ranker": []},
        "examples_per_second": fit.examples_per_second if fit.curve else 0.0,
    }
    draft = export(snapshot, results, context, folder, parent.forgotten)
    rankers = snapshot.ranker_weights
    del snapshot  # As in `run_stages`.
    metrics = check_export(draft, results, context)
    return metrics, model.state(state.model.epochs + len(fit.curve), rankers), scores


def _test(
    data: SplitDataset, parent: Parent, context: Context
) -> tuple[Comparison, pa.Table, dict[Scenario, PlacementResult], dict[Scenario, RankingExamples]]:
    """By the old bundle itself, which cannot have seen a new event."""
    config, state = parent.manifest.serving, parent.state
    holdouts = {each: update_holdout(data, config, each) for each in scenarios_of(data)}
    title, found, objectives = "Scoring the old model on the new events", {}, {}
    with context.progress.stage(title, sum(map(len, holdouts.values()))) as task:
        catalogue = catalogue_of(open_bundle(parent.bundle, parent.manifest))
        for each, holdout in holdouts.items():
            pipeline_at = partial(_pipeline_at, catalogue, data, each.objective)
            found[each] = score(pipeline_at, holdout, task.advance, keep_examples=True)
            name = config.served.get(each.key(data.tasks), "ranker")
            served = Served(name=name, text=f"It is served by {system_name(name)}.", validation={})
            objectives[each] = objective_result(found[each], holdout, catalogue, served)
    scored, holdout = next(zip(found.values(), holdouts.values(), strict=True))
    once = holdout.one_for_each_user()
    quality = {
        name: (accuracy(lists, holdout.truth) | scored.figures[name])[scored.metric][once]
        for name, lists in scored.lists.items()
    }
    user_ids, number = data.users.column(0).take(holdout.users[once]), state.lineage.updates + 1
    scores = pooling.with_scores(state.scores, number, user_ids, quality, scored.metric)
    examples = {scenario: each.examples for scenario, each in found.items()}
    return compare(scored, holdout, catalogue, pooling.REMEDY), scores, objectives, examples


def _pipeline_at(
    catalogue: Catalogue, data: SplitDataset, objective: Objective, moment: int
) -> RecommendationPipeline:
    rules = Rules(objective=objective.name if data.tasks.objectives else None)
    return RecommendationPipeline(catalogue_at(catalogue, data, NEW, moment, objective), rules)


def _user_embedding(data: SplitDataset, parent: Parent) -> FloatArray | None:
    """What the old model had learned of each user; NaN for a user whom it did not know."""
    if not parent.manifest.serving.user_embedding:
        return None
    users, _ = read_features(parent.bundle / USERS)
    rows = positions_in(users.column(0).combine_chunks(), data.users.column(0))
    learned = parent.manifest.user_features[-1:]
    return RawFeatures.of(users.take(pa.array(rows, mask=rows < 0)), learned).numbers


def _with_rankers(snapshot: Snapshot, parent: Parent) -> Snapshot:
    """The second stages, and what each row of a site serves, as the full training chose them."""
    config, stored = parent.manifest.serving, parent.state.model.weights
    for signature, stage in snapshot.module.stages.items():
        weights = [stored[name] for name in variable_names(signature, stage.variables)]
        snapshot = snapshot.with_ranker(signature, TrainedRanker(weights, config.plans[signature]))
    return replace(snapshot, served=config.served, audience=config.audience or snapshot.audience)
