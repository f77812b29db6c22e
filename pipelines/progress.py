"""How a long job tells of its progress. These classes show nothing; the terminal's do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Task:
    """One stage under way."""

    def advance(self, steps: int = 1) -> None:
        """Count steps towards the stage's total."""

    def describe(self, text: str) -> None:
        """Say where the stage stands."""


class Progress:
    """Receives the stages and notices of a job."""

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Task]:
        """A stage may end before it reaches its total."""
        yield Task()

    def notice(self, text: str) -> None:
        """Tell something that the user should know."""

    def result(self, text: str) -> None:
        """Tell what a stage has found."""

    def data_read(self, summary: dict[str, Any]) -> None:
        """Show how the files were read."""
