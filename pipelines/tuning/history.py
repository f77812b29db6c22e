"""The trials so far: all that a search needs to go on. They name no user."""

from typing import Literal, Self

from pydantic import ValidationError

from recsys.errors import InputError
from recsys.evaluation.group_scores import mean_score
from recsys.evaluation.results import GroupScores
from recsys.pipelines.training.checkpoints import Checkpoints
from recsys.pipelines.tuning.space import Settings
from recsys.schema import Record

FORMAT, NAME = 1, "search"


class Trial(Record):
    settings: Settings
    state: Literal["complete", "pruned", "failed"]
    curve: list[float]
    """The score that stops retrieval's training, after each epoch."""
    seconds: float
    scores: GroupScores | None = None
    """Of the final list on validation, if the trial is complete."""
    error: str | None = None

    @property
    def validation(self) -> float | None:
        return mean_score(self.scores) if self.scores else None


class History(Record):
    """One of the run's checkpoints, so it goes when they do."""

    recsys_search: int = FORMAT
    trials: tuple[Trial, ...] = ()
    is_closed: bool = False
    """From then on, the run's other checkpoints are the winner's."""

    def save(self, checkpoints: Checkpoints) -> None:
        checkpoints.save(NAME, self.model_dump(mode="json"), {})

    @classmethod
    def load(cls, checkpoints: Checkpoints) -> Self:
        facts, _ = checkpoints.load(NAME, {}) or ({}, {})
        place = f"The search in {checkpoints.folder}"
        if (found := facts.get("recsys_search", FORMAT)) != FORMAT:
            raise InputError(f"{place} has the newer format {found}. Upgrade recsys.")
        try:
            return cls.model_validate(facts)
        except ValidationError:
            raise InputError(f"{place} is damaged. Start afresh with --overwrite.") from None
