"""What `recsys.train` returns."""

from dataclasses import dataclass
from typing import Any

from recsys.pipelines.reporting import wording
from recsys.storage import Location


@dataclass(frozen=True)
class Run:
    """A finished run. `recsys.load` takes it, as it does the path. A notebook shows its verdict."""

    directory: Location
    metrics: dict[str, Any]
    """What `metrics.json` holds. Empty on a worker that is not the chief."""

    def __fspath__(self) -> str:
        return str(self.directory)

    def __repr__(self) -> str:
        verdict = f"\n{wording.conclusion(self.metrics)}" if self.metrics else ""
        return f"Run(directory={self.directory!r}){verdict}"

    def _repr_html_(self) -> str | None:
        from recsys.pipelines.reporting.report import notebook_summary

        return notebook_summary(self.metrics, str(self.directory)) if self.metrics else None
