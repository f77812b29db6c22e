"""What a training run is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from recsys.config import Config
from recsys.config.reading import Unlisted
from recsys.data.periods import SplitDataset
from recsys.evaluation.results import SearchResult
from recsys.ingest.read import TableInput
from recsys.storage import Location

if TYPE_CHECKING:
    from recsys.pipelines.training.context import Context
    from recsys.recipe import Recipe


class Tuner(Protocol):
    """Chooses the models' settings, between the reading and the training."""

    @property
    def space(self) -> dict[str, list[Any]]:
        """What is searched, which a resumed run must keep."""

    def choose(self, data: SplitDataset, context: "Context") -> tuple[SplitDataset, SearchResult]:
        """The data with the settings that won, and the account of the search."""


@dataclass(frozen=True)
class Job:
    """The arguments of `recsys train`."""

    events: TableInput
    items: TableInput | None = None
    users: TableInput | None = None
    out: Location = Path()
    config: Config = field(default_factory=Config)
    resume: bool = False
    overwrite: bool = False
    debug: bool = False
    profile: bool = False
    callbacks: Sequence[Any] | Mapping[str, Sequence[Any]] = ()
    strategy: Any = None
    recipe: "Recipe | None" = None
    tuner: Tuner | None = None
    unlisted_items: Unlisted | None = None
    """For an update, whose other settings are those of its run."""
