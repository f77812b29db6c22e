"""What a training run is asked to do, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recsys.config import Config
from recsys.data.ingest.read import TableInput
from recsys.storage import Location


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
    callbacks: Sequence[Any] = ()
    strategy: Any = None
    history_encoder: Callable[[], Any] | None = None


@dataclass(frozen=True)
class Run:
    """A finished run. `recsys.load` takes it, as it does the path."""

    directory: Location
    metrics: dict[str, Any] = field(repr=False)
    """What `metrics.json` holds. Empty on a worker that is not the chief."""

    def __fspath__(self) -> str:
        return str(self.directory)
