"""The functions of the Python API."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from recsys.config import Config, load_config
from recsys.data.ingest.read import TableInput
from recsys.errors import InputError
from recsys.pipelines import train as training
from recsys.pipelines.progress import Progress
from recsys.pipelines.reporting.terminal import TerminalProgress
from recsys.pipelines.training.job import Job, Run
from recsys.serving.bundle.manifest import read_manifest
from recsys.serving.registry.locate import locate
from recsys.storage import parse_location

if TYPE_CHECKING:
    from recsys.serving.recommender import Recommender


def train(
    events: TableInput,
    *,
    out: str | os.PathLike[str],
    items: TableInput | None = None,
    users: TableInput | None = None,
    config: Config | str | os.PathLike[str] | None = None,
    callbacks: Sequence[Any] = (),
    strategy: Any = None,
    history_encoder: Callable[[], Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    debug: bool = False,
    profile: bool = False,
    quiet: bool = False,
) -> Run:
    """Train, evaluate and export, as `recsys train` does.

    Args:
        events: A file, folder or glob, or a pandas, Polars or Arrow table. So are `items` and
            `users`.
        out: The run's folder.
        config: Settings, or the path of a TOML file.
        callbacks: Keras callbacks, which join every `fit` of both models.
        strategy: A `tf.distribute.Strategy` for training retrieval.
        history_encoder: Makes the `tf_keras` layer that is called as `layer(embeddings, mask=mask)`
            with `[batch, length, dim]` and `[batch, length]`, and returns `[batch, any width]`.
        quiet: Show no progress.

    Raises:
        InputError: A file or a setting cannot be used.
    """
    if not isinstance(config, Config | str | os.PathLike | None):
        raise InputError("config must be a recsys.Config or a path. Write recsys.Config(**config).")
    job = Job(
        events=events,
        items=items,
        users=users,
        out=parse_location(out),
        config=config if isinstance(config, Config) else load_config(config),
        resume=resume,
        overwrite=overwrite,
        debug=debug,
        profile=profile,
        callbacks=tuple(callbacks or ()),
        strategy=strategy,
        history_encoder=history_encoder,
    )
    return training.train(job, Progress() if quiet else TerminalProgress(bars=not debug))


def load(path: str | os.PathLike[str]) -> "Recommender":
    """Open a run, a bundle, or the live version of a store.

    Raises:
        InputError: There is no bundle, or it is damaged or of a newer format.
    """
    folder = locate(path)
    manifest = read_manifest(folder)

    from recsys.serving.bundle.load import open_bundle
    from recsys.serving.recommender import Recommender

    return Recommender(open_bundle(folder, manifest))
