"""What TensorBoard shows first: whether training works, and what the models look like.

TensorBoard sorts its groups of charts by name and opens the first two, hence the numbers.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from recsys.callbacks import SafeTensorBoard
from recsys.callbacks.base import Logs
from recsys.callbacks.introspection.components import find_components
from recsys.callbacks.introspection.graph import serialise
from recsys.callbacks.notices import Notices, Skip
from recsys.callbacks.writing import summaries, weights
from recsys.callbacks.writing.events import EventWriter
from recsys.evaluation.metrics import NDCG
from recsys.evaluation.results import RunMetrics, system_name
from recsys.pipelines.reporting import objectives
from recsys.pipelines.reporting.wording import measure

QUALITY, LOSS = "1. Does it beat the baselines?", "2. Is it learning?"
OBJECTIVES = "3. Other objectives"
_QUALITY = (
    "NDCG@10 of {}, on validation users, after each epoch. The line `model` should rise above "
    "the flat one. The verdict comes from later test events: see the chart of what is served."
)
DESCRIPTIONS = {
    "retrieval": {
        QUALITY: _QUALITY.format("the two towers alone")
        + " Where people buy again, it often takes the ranker to get there.",
        LOSS: "The mean sampled softmax loss of each epoch. It should fall, and then level off. "
        "Later updates train on other events, and are runs of their own under `epoch_loss`.",
    },
    "ranker": {
        QUALITY: _QUALITY.format("the candidates in the ranker's order"),
        LOSS: "The mean listwise softmax loss of each epoch. It should fall, and then level off.",
    },
}
"""By the fit's `log_name`. Only these fits have charts here."""


def _run_of(baseline: str) -> str:
    """It becomes a folder, and may hold a kind of event, which is the user's text."""
    return "best_baseline/" + re.sub(r"\W", "_", baseline)[:60]


class FitLogger(SafeTensorBoard):
    """Counts epochs from 1, as the rest of a run does, and tags a ranker's weights by its name."""

    def __init__(self, folder: Path, profile_batch: int | tuple[int, int]) -> None:
        # The graph of the training loop would hide the one of `Board.log_graph`.
        super().__init__(folder, write_graph=False, profile_batch=profile_batch)
        before, ranker, _ = folder.name.partition("ranker")
        self._prefix = f"{before}ranker/" if ranker else ""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_end(epoch + 1, logs)
        with self._notices.catching("the model's weights"):
            found = find_components(self.model)
            found.weights = [replace(each, path=self._prefix + each.path) for each in found.weights]
            histograms = weights.summarise(found, self._notices, images=False)
            self._train.summary(summaries.summary(histograms), epoch + 1)


class Board:
    """A run's log folder. Like all logging, its methods never raise."""

    def __init__(self, logs: Path, *, is_resumed: bool) -> None:
        self.logs, self._is_resumed = logs, is_resumed
        self.skipped: list[Skip] = []
        """What the run could not log."""
        self._notices = Notices(listener=self.skipped.append)

    def writer(self, run: str) -> EventWriter:
        return EventWriter(self.logs / run, self._notices)

    def log_epoch(
        self,
        fit: str,
        point: Mapping[str, float],
        baselines: Mapping[str, Mapping[str, float]],
    ) -> None:
        """`point` is the epoch's entry in the curve of `metrics.json`."""
        if fit not in DESCRIPTIONS:
            return

        def plot(run: str, group: str, measure: str, value: float) -> None:
            tag = f"{group}/{fit.capitalize()}: {measure}"
            self._plot(run, tag, DESCRIPTIONS[fit][group], value, int(point["epoch"]))

        plot("model", LOSS, "training loss", point["loss"])
        if NDCG in point:
            plot("model", QUALITY, "NDCG@10", point[NDCG])
            # Only the best: a legend has room for three lines, and colours repeat after seven runs.
            others = {name: each[NDCG] for name, each in baselines.items() if name != "retrieval"}
            if others:
                best = max(others, key=others.__getitem__)
                plot(_run_of(best), QUALITY, "NDCG@10", others[best])

    def log_served(self, metrics: RunMetrics) -> None:
        """A chart for each verdict. Its title says what is served; its flat lines are the test."""
        self._plot_verdict(f"{QUALITY}/Being served", metrics)
        for each in objectives.others(metrics):
            self._plot_verdict(f"{OBJECTIVES}/{each.name.replace('/', ' ')}", each.result)

    def _plot_verdict(self, title: str, result: Mapping[str, Any]) -> None:
        if not (comparison := result["comparison"]):
            return
        rival, metric, served = comparison["baseline"], comparison["metric"], result["served"]
        unit = "" if metric == NDCG else f" ({measure(metric)})"
        tag = f"{title}: {system_name(served['name'])}{unit}"
        text = f"{measure(metric)} on held-out events. {result['verdict_text']} {served['text']}"
        for run, system in (("model", "final"), (_run_of(rival), rival)):
            value = result["systems"][system][metric]["value"] or 0.0
            for step in (1, 2):
                self._plot(run, tag, summaries.escape_markdown(text), value, step)

    def _plot(self, run: str, tag: str, description: str, value: float, step: int) -> None:
        scalar = summaries.scalar(tag, value)
        scalar.metadata.summary_description = description
        self.writer(run).summary(summaries.summary([scalar]), step)

    def log_skipped(self) -> None:
        since = " since the run was resumed" if self._is_resumed else ""
        lines = [f"- {summaries.escape_markdown(str(skip))}" for skip in self.skipped]
        text = "\n".join(lines) or f"Nothing was skipped{since}: all logging worked."
        self.writer("summary").text("2. Not logged", text)

    def log_graph(self, two_tower: Any, batch: Mapping[str, Any], ranker: Any) -> None:
        """The forward pass of both models, without the loop, the gradients and the optimiser."""
        from recsys.framework import tf, traceable

        def like(name: str, value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: like(f"{name}/{key}", each) for key, each in value.items()}
            return placeholder(value.dtype, value.shape, name)

        def forward() -> Any:
            with tf.name_scope("inputs"):
                inputs = {name: like(name, each) for name, each in batch.items()}
            # `call` leaves out the model's own scope, so that the towers are at the top.
            queries, candidates = two_tower.call(inputs)
            scores = tf.matmul(queries, candidates, transpose_b=True, name="scores")
            with tf.name_scope("features"):
                others = placeholder(tf.float32, [None, width - 1], "of_the_recipe_and_the_sources")
                features = tf.concat([tf.reshape(scores, [-1, 1]), others], 1)
            return ranker(features)

        placeholder, width = tf.compat.v1.placeholder, ranker.standardization.centre.shape[0]
        with self._notices.catching("the graph of the models"):
            graph = traceable(forward).get_concrete_function().graph
            definition = tf.compat.v1.GraphDef.FromString(serialise(graph))
            # The function's own outputs would stand beside the models.
            nodes = [node for node in definition.node if node.name not in ("Identity", "NoOp")]
            shown = tf.compat.v1.GraphDef(node=nodes, library=definition.library)
            self.writer("model").graph(shown.SerializeToString())
