"""What a training run is asked to do."""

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
