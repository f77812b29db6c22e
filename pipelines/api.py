"""The functions of the Python API."""

import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from recsys.config import Config, load_config
from recsys.config.reading import Unlisted
from recsys.data.periods import split_dataset
from recsys.errors import InputError
from recsys.garbage import release_memory
from recsys.ingest.read import TableInput, read_dataset
from recsys.pipelines import compare as comparison
from recsys.pipelines import evaluate as evaluation
from recsys.pipelines import forget as erasure
from recsys.pipelines import log_filter
from recsys.pipelines import train as training
from recsys.pipelines import update as updating
from recsys.pipelines.progress import Progress
from recsys.pipelines.reporting.terminal import TerminalProgress
from recsys.pipelines.run import Run
from recsys.pipelines.training.job import Job
from recsys.serving.bundle.manifest import read_manifest
from recsys.serving.given_ids import id_texts
from recsys.serving.registry.locate import locate
from recsys.storage import Location, ObjectPath, parse_location

if TYPE_CHECKING:
    from recsys.pipelines.training.retrieval_inputs import PreparedData
    from recsys.recipe import Recipe
    from recsys.serving.recommender import Recommender


def train(
    events: TableInput,
    *,
    out: str | os.PathLike[str],
    items: TableInput | None = None,
    users: TableInput | None = None,
    config: Config | str | os.PathLike[str] | None = None,
    recipe: "Recipe | None" = None,
    callbacks: Sequence[Any] | Mapping[str, Sequence[Any]] = (),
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
        recipe: Models, sources and features of your own.
        callbacks: Keras callbacks: a list, or a list each for `retrieval` and `ranker`.
        strategy: A `tf.distribute.Strategy` for training retrieval.
        history_encoder: Makes the `tf_keras` layer that is called as `layer(embeddings, mask=mask)`
            with `[batch, length, dim]` and `[batch, length]`, and returns `[batch, any width]`.
        quiet: Show no progress, and none of TensorFlow's own log lines.

    Raises:
        InputError: A file or a setting cannot be used.
    """
    job = Job(
        events=events,
        items=items,
        users=users,
        out=parse_location(out),
        config=_config(config),
        resume=resume,
        overwrite=overwrite,
        debug=debug,
        profile=profile,
        callbacks=callbacks or (),
        strategy=strategy,
        recipe=_recipe(recipe, history_encoder),
    )
    return _train(job, quiet)


def tune(
    events: TableInput,
    *,
    out: str | os.PathLike[str],
    tries: Mapping[str, Iterable[Any]] | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    items: TableInput | None = None,
    users: TableInput | None = None,
    config: Config | str | os.PathLike[str] | None = None,
    recipe: "Recipe | None" = None,
    callbacks: Sequence[Any] | Mapping[str, Sequence[Any]] = (),
    strategy: Any = None,
    history_encoder: Callable[[], Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    debug: bool = False,
    profile: bool = False,
    quiet: bool = False,
) -> Run:
    """Search for better settings on validation and train the winner, as `recsys tune` does.

    The run's `metrics["search"]` lists the trials. The other arguments are those of `train`;
    `callbacks` and `profile` apply to the winner alone.

    Args:
        tries: The values to try, as in `{"retrieval.dim": [32, 64]}`. Unset: the default space.
        trials: The most trials. With neither limit: 10, or every combination of `tries`.
        minutes: No trial starts after the search has taken so long.

    Raises:
        InputError: A file, a setting or a value to try cannot be used.
    """
    from recsys.pipelines.tune import with_search  # Optuna loads slowly.
    from recsys.pipelines.tuning.search import Budget

    if not isinstance(tries, Mapping | None):
        raise InputError('tries must map settings to values. Write tries={"retrieval.dim": [64]}.')
    job = Job(events, items, users, parse_location(out), _config(config), resume, overwrite, debug)
    job = replace(job, profile=profile, callbacks=callbacks or (), strategy=strategy)
    job = with_search(job, tries or {}, Budget(trials, minutes))
    return _train(replace(job, recipe=_recipe(recipe, history_encoder)), quiet)


def update(
    run: str | os.PathLike[str],
    events: TableInput,
    *,
    out: str | os.PathLike[str],
    items: TableInput | None = None,
    users: TableInput | None = None,
    unlisted_items: Unlisted | None = None,
    recipe: "Recipe | None" = None,
    callbacks: Sequence[Any] | Mapping[str, Sequence[Any]] = (),
    history_encoder: Callable[[], Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
) -> Run:
    """Test a run on newer events and then learn from them, as `recsys update` does.

    Args:
        events: The new events, or the whole log.
        out: The new run's folder. With `overwrite`, it may be `run`.
        unlisted_items: `"hide"` or `"offer"` those that `items` lacks, however many they are.
        recipe: The one that the run was trained with, if any. Likewise `history_encoder`.

    Raises:
        InputError: A file cannot be used, or the run has no training state.
    """
    job = Job(
        events=events,
        items=items,
        users=users,
        unlisted_items=unlisted_items,
        out=parse_location(out),
        resume=resume,
        overwrite=overwrite,
        callbacks=callbacks or (),
        recipe=_recipe(recipe, history_encoder),
    )
    with _using_tensorflow(quiet):
        return updating.update(_path(run), job, _progress(quiet))


def prepare(
    events: TableInput,
    *,
    items: TableInput | None = None,
    users: TableInput | None = None,
    config: Config | str | os.PathLike[str] | None = None,
) -> "PreparedData":
    """Read and split a log as `train` does, into `tf.data` sets for a plain `fit`.

    What `train` would note is a warning.
    """
    dataset = read_dataset(events, items, users, _config(config))
    data = split_dataset(dataset)
    _warn([*dataset.summary["notices"], *filter(None, (data.split.notice, data.leak_notice))])

    from recsys.pipelines.training.retrieval_inputs import prepared

    return prepared(data)


def inspect(
    events: TableInput,
    *,
    items: TableInput | None = None,
    users: TableInput | None = None,
    config: Config | str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """How `train` would read these tables: what `recsys inspect --json` prints.

    Each of the result's `notices` is also a warning.
    """
    summary = read_dataset(events, items, users, _config(config)).summary
    _warn(summary["notices"])
    return summary


def evaluate(
    run: str | os.PathLike[str],
    events: TableInput,
    *,
    lists: Mapping[str, TableInput] | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Score a run on events that came after it: what `recsys evaluate --json` prints.

    Each of the result's `notices` is also a warning.

    Args:
        lists: Other systems' tables of `user_id`, `item_id` and `rank`, by a name for each.
    """
    lists = {} if lists is None else lists
    if not isinstance(lists, Mapping) or not all(isinstance(n, str) and n.strip() for n in lists):
        raise InputError('lists must map names to tables or paths. Write lists={"live": table}.')
    with _using_tensorflow(quiet):
        result = evaluation.evaluate(_path(run), events, lists, _progress(quiet))
    _warn([f"Rows left out ({why}): {count:,}." for why, count in result["rejected"].items()])
    _warn(result["notices"])
    return dict(result)


def compare(*runs: str | os.PathLike[str], k: int = 10, quiet: bool = False) -> dict[str, Any]:
    """Set runs, or a store's versions, side by side: what `recsys compare --json` prints."""
    with _using_tensorflow(quiet):
        return dict(comparison.compare([_path(run) for run in runs], k, _progress(quiet)))


def experiment(
    log: TableInput,
    *,
    control: str = "control",
    event: str | None = None,
    value: str | None = None,
    out: str | os.PathLike[str] | None = None,
    config: Config | str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Compare the arms of an online test with its control: what `recsys experiment --json` prints.

    Args:
        log: The folder of `recsys serve --log`, or any log with a column `arm`.
        event: The only kind of event to count.
        value: The column to sum, if it is not `value` or `revenue`; "" for none.
        out: Where to write the page.
    """
    from recsys.pipelines import experiment as reading  # SciPy's statistics load slowly.

    question = reading.Question(str(control), event, value, _config(config).data)
    return dict(reading.experiment(log, question, None if out is None else parse_location(out)))


def forget(
    run: str | os.PathLike[str], users: Any = None, *, user_ids: TableInput | None = None
) -> dict[str, Any]:
    """Erase users from a run, a bundle, a store or a log: what `recsys forget --json` prints.

    Each of the result's `notices` is also a warning.

    Args:
        users: One id, a list of ids, or one column.
        user_ids: A file or a table of ids.
    """
    if users is None and user_ids is None:
        raise InputError("Say whom to erase: give `users` or `user_ids`.")
    result = erasure.forget(_path(run), id_texts("users", [] if users is None else users), user_ids)
    _warn(result["notices"])
    return dict(result)


def export_model(run: str | os.PathLike[str], *, out: str | os.PathLike[str]) -> None:
    """Write the SavedModel without ScaNN's ops, for TensorFlow Serving, as `recsys export` does."""
    folder = locate(_path(run))

    from recsys.serving.bundle.portable import write_portable_model

    write_portable_model(folder, parse_location(out))


def load(path: str | os.PathLike[str]) -> "Recommender":
    """Open a run, a bundle, or the live version of a store.

    Raises:
        InputError: There is no bundle, or it is damaged or of a newer format.
    """
    folder = locate(path)
    manifest = read_manifest(folder)

    from recsys.serving.bundle.load import open_bundle
    from recsys.serving.recommender import Recommender

    release_memory()  # Of models that the program has dropped.
    return Recommender(open_bundle(folder, manifest), path)


def explore(
    run: str | os.PathLike[str],
    *,
    port: int = 8090,
    items: str | os.PathLike[str] | None = None,
    partial_items: bool = False,
    events: str | os.PathLike[str] | None = None,
    log: str | os.PathLike[str] | None = None,
) -> None:
    """Show the explorer on this machine until interrupted, as `recsys explore` does.

    It follows `items`, `events` and a server's `log` as they change, so they must be paths.
    """
    from recsys.serving.explorer import server

    sources = server.sources_of(_path(run), items, events, log, partial_items)
    ready = "The explorer is at {} (Ctrl-C stops it)"
    server.explore(
        sources, port, TerminalProgress(), lambda url: print(ready.format(url), flush=True)
    )


def _train(job: Job, quiet: bool) -> Run:
    with _using_tensorflow(quiet):
        return training.train(job, Progress() if quiet else TerminalProgress(bars=not job.debug))


def _config(config: Config | str | os.PathLike[str] | None) -> Config:
    if not isinstance(config, Config | str | os.PathLike | None):
        raise InputError("config must be a recsys.Config or a path. Write recsys.Config(**config).")
    return config if isinstance(config, Config) else load_config(config)


def _recipe(recipe: object, history_encoder: Callable[[], Any] | None) -> "Recipe | None":
    if recipe is None and history_encoder is None:
        return None
    from recsys.recipe import Recipe

    if not isinstance(recipe := Recipe() if recipe is None else recipe, Recipe):
        raise InputError(f"recipe must be a recsys.Recipe, not a {type(recipe).__name__}.")
    return recipe if history_encoder is None else recipe.with_history_encoder(history_encoder)


def _path(run: object) -> Location:
    if not isinstance(run, str | os.PathLike | ObjectPath):
        raise InputError(
            f"A run is a path or a Run, not a {type(run).__name__}. Pass each by itself."
        )
    return parse_location(run)


@contextmanager
def _using_tensorflow(quiet: bool) -> Iterator[None]:
    """Filters the library's logs if `quiet`, and afterwards frees the models that were made."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    with ExitStack() as undo:
        undo.callback(release_memory)
        if quiet:
            undo.enter_context(log_filter.filtering())
            logging.getLogger("tensorflow").addFilter(is_error)
            undo.callback(logging.getLogger("tensorflow").removeFilter, is_error)
        yield


def _progress(quiet: bool) -> Progress:
    return Progress() if quiet else TerminalProgress()


def _warn(notices: Sequence[str]) -> None:
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
