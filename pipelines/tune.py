"""`recsys tune`: a search on validation, and then `train` with the settings that won."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from recsys.config import Config
from recsys.data.periods import SplitDataset
from recsys.errors import InputError
from recsys.evaluation.results import SearchResult
from recsys.pipelines.training.checkpoints import Checkpoints
from recsys.pipelines.training.job import Job
from recsys.pipelines.tuning.outcome import outcome
from recsys.pipelines.tuning.search import Budget, Search
from recsys.pipelines.tuning.space import DEFAULT_SPACE, Space, checked_space, settings_of

if TYPE_CHECKING:
    from recsys.pipelines.training.context import Context

USUAL_TRIALS = 10
"""Of the default space, unless a limit is given: a search of a few trainings' length."""


def with_search(job: Job, tries: Mapping[str, Iterable[Any]], budget: Budget) -> Job:
    """The job for `train`. What cannot be searched is refused here, before anything is read."""
    is_cluster = getattr(job.strategy, "cluster_resolver", None) is not None
    if is_cluster or job.config.train.strategy == "multi_worker":
        raise InputError(
            "A search runs on one machine. Tune without several workers, and then give the "
            "winner's config.toml to `train` on the cluster."
        )
    if not tries and budget == Budget():
        budget = Budget(USUAL_TRIALS)
    return replace(job, tuner=_Tuner(checked_space(tries or DEFAULT_SPACE), budget))


@dataclass(frozen=True)
class _Tuner:
    space: Space
    budget: Budget

    def choose(self, data: SplitDataset, context: "Context") -> tuple[SplitDataset, SearchResult]:
        from recsys.pipelines.tuning.objective import FitObjective

        checkpoints, progress = cast(Checkpoints, context.checkpoints), context.progress
        objective = FitObjective(data, context, checkpoints)
        # By way of the data, which decides a default such as that of `retrieval.dim`.
        resolved = objective.data_with(settings_of(Config(), self.space)).config
        defaults, given = (settings_of(config, self.space) for config in (resolved, data.config))
        starts = [defaults] if given == defaults else [defaults, given]
        if given != defaults:
            own = ", ".join(key for key in given if given[key] != defaults[key])
            progress.notice(
                f"The search covers {own}, so your values are trial 2, after the defaults. "
                "To hold a setting as it is, name only others with --try."
            )
        search = Search(self.space, starts, self.budget, data.config.seed)
        trials = search.run(objective, checkpoints, progress)
        objective.close()
        result = outcome(trials)
        context.seconds["search"] = round(sum(trial.seconds for trial in trials), 2)
        progress.result(f"Training trial {result['winner']} in full.")
        return objective.data_with(trials[result["winner"] - 1].settings), result
