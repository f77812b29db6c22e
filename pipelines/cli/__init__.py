"""The `recsys` command."""

from recsys.pipelines.cli.app import main

__all__ = ["main"]
