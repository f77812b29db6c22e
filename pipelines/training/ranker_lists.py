"""Which of the held-out windows' lists the ranker learns from, and which validate it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from recsys.data.ranking_examples import RankingExamples
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.scenarios import Scenario

VALIDATION_SHARE = 1 / 3
"""Of a single window's users: enough to choose by, and the most are left to learn from."""
FEWEST_EXAMPLES = 5
"""With fewer lists, a ranker could only learn noise."""
RETRAINING_LISTS = 2500
"""With fewer, rolling forward would fit the ranker to the fashions of a window or two."""
SAMPLED_LISTS = 2000
"""Hundreds of thousands of candidates, which settle every mean."""

Windows = list[list[RankingExamples]]
"""For each window its examples, and then any that were made up from it."""


@dataclass(frozen=True)
class RankerLists:
    """Those of one scenario."""

    training: RankingExamples
    users: Holdout
    held: RankingExamples
    """The examples of those users, who validate."""

    @classmethod
    def of(cls, windows: Windows, latest: Holdout) -> Self:
        """The `latest` window validates if there are earlier ones, since only a later window shows
        whether the ranker has learned a passing fashion. A single window is divided by user."""
        earlier, (real, *made_up) = [each for parts in windows[:-1] for each in parts], windows[-1]
        if earlier and sum(map(len, earlier)) >= VALIDATION_SHARE * len(real):
            return cls(RankingExamples.joined(earlier), latest, real)
        users = latest.head(math.ceil(len(latest) * VALIDATION_SHARE))
        is_held = real.requests < len(users)
        training = RankingExamples.joined([*earlier, real.take(~is_held), *made_up])
        return cls(training, users, real.take(is_held))

    @property
    def is_enough(self) -> bool:
        return min(len(self.training), len(self.held)) >= FEWEST_EXAMPLES


def retraining_examples(
    scenario: Scenario, windows: Windows, features: Sequence[str]
) -> RankingExamples:
    """Of as few of the latest windows as give enough lists: they are most like the time to come.

    Where items turn over within a window, as news does, all windows count. The items of the latest
    will be gone too, and however many its lists, they show the rise and fall of only a few. All
    count for shown lists and ratings too, whose candidates no fashion decides.
    """
    is_of_catalogue = scenario.objective.task == "catalogue"
    takes_all = not is_of_catalogue or chooses_mostly_new_items(windows[-1][0], features)
    examples: list[RankingExamples] = []
    for window in reversed(windows):
        if takes_all or sum(map(len, examples)) < RETRAINING_LISTS:
            examples += window
    return RankingExamples.joined(examples)


def chooses_mostly_new_items(examples: RankingExamples, features: Sequence[str]) -> bool:
    sample = examples.sample(SAMPLED_LISTS)
    is_new = sample.feature(features.index("is_new")) > 0.5
    return bool(sample.gains[is_new].sum() > sample.gains.sum() / 2)
