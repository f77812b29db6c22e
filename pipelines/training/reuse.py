"""What the trials of a search make only once. A plain run keeps nothing here."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Reuse:
    kept: dict[Hashable, tuple[Hashable, Any]] | None = None
    """Shared by the trials: by name, the latest thing made and the settings that it is good for."""
    graph: Hashable = None
    """Those of this trial's settings that shape the serving graph."""

    def counted(self, name: Hashable, make: Callable[[], T]) -> T:
        """For what follows from the data alone."""
        return self._get(name, None, make)

    def traced(self, make: Callable[[], T]) -> T:
        """For the serving graph."""
        return self._get("graph", self.graph, make)

    def _get(self, name: Hashable, settings: Hashable, make: Callable[[], T]) -> T:
        if self.kept is None:
            return make()
        if name not in self.kept or self.kept[name][0] != settings:
            self.kept[name] = settings, make()
        return self.kept[name][1]
