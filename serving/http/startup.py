"""Starts a server. All that can be checked is checked before TensorFlow loads."""

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from recsys.serving.bundle.framework import import_tensorflow
from recsys.serving.engine.arms import Experiment
from recsys.serving.engine.inputs import InputPaths, Inputs
from recsys.serving.http.address import ServerOptions, bind, url_of
from recsys.serving.http.event_feed import EventFiles, LoggedEvents
from recsys.serving.http.followed_lists import FollowedLists
from recsys.serving.http.named_rules import NamedRules
from recsys.serving.http.watched import Signatures, Watched
from recsys.serving.live.intake import Intake
from recsys.serving.live.log import LiveLog
from recsys.storage import parse_location

if TYPE_CHECKING:
    from recsys.serving.http.live import Live


class Reporter(Protocol):
    def notice(self, text: str) -> None: ...
    def stage(self, title: str) -> AbstractContextManager[object]: ...


@dataclass(frozen=True)
class Sources:
    """What a server answers from."""

    paths: InputPaths
    log: str | None = None
    experiment: Experiment | None = None


def serve(
    sources: Sources,
    rules: NamedRules,
    options: ServerOptions,
    reporter: Reporter,
    on_ready: Callable[[str, str], None],
) -> None:
    """Serve until a signal arrives. `on_ready` gets the model's version and the server's URL."""
    with bind(options) as listener:
        live = load(sources, rules, reporter)
        from recsys.serving.http.server import run_server

        version, url = live.main.responder.version, url_of(listener)
        run_server(live, listener, options, lambda: on_ready(version, url))


def load(sources: Sources, rules: NamedRules, reporter: Reporter) -> "Live":
    paths, arms = sources.paths, sources.experiment.arms if sources.experiment else ()
    intake = None if sources.log is None else Intake(LiveLog.opened(parse_location(sources.log)))
    main = str(paths.run)
    runs = {main: paths} | {a.source: replace(paths, run=a.source) for a in arms if a.is_model}
    checked = {run: _checked(each, intake, rules) for run, each in runs.items()}
    inputs = checked[main][2]
    lists = {arm.source: FollowedLists(arm.source, inputs) for arm in arms if not arm.is_model}
    for notice in inputs.notices(rules.each()):
        reporter.notice(notice)
    with reporter.stage("Loading and warming up"):
        from recsys.serving.http.live import Live
        from recsys.serving.http.reloader import Reloader

        # Searching the libraries' objects for garbage would stall all requests for 0.4 s.
        # The models come after, since only the collector can free one that has been replaced.
        import_tensorflow()
        gc.freeze()
        models = {run: Reloader(*each, rules) for run, each in checked.items()}
        return Live(models[main], intake, sources.experiment, models, lists)


def _checked(
    paths: InputPaths, intake: Intake | None, rules: NamedRules
) -> tuple[Watched, Signatures, Inputs]:
    files = None if paths.events is None else EventFiles(paths.events)
    watched = Watched(paths, files if intake is None else LoggedEvents(intake, files))
    signatures = watched.signatures()
    inputs = watched.read(set(signatures))
    rules.check(inputs)
    return watched, signatures, inputs
