"""Stands before the models: gives each user their arm and their latest events, and logs lists."""

import json
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, chain, compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys.errors import InputError, RecsysError
from recsys.io.live_log import IMPRESSION
from recsys.serving.engine.arms import TRENDING, Arm, Experiment
from recsys.serving.engine.request_context import RequestContext, check_context
from recsys.serving.engine.results import Ignored, moved
from recsys.serving.http.collector import collect, context_text, iso_times
from recsys.serving.http.event_feed import LoadedEvents
from recsys.serving.http.followed_lists import FollowedLists
from recsys.serving.http.recent import cleaned
from recsys.serving.http.reloader import Reloader
from recsys.serving.http.responder import ListResponse, Responder, check_size, user_ids
from recsys.serving.http.schemas import (
    MAX_EVENTS,
    Event,
    EventsAnswer,
    EventsRequest,
    ListRequest,
    RecommendRequest,
    User,
)
from recsys.serving.live.intake import Intake
from recsys.serving.live.log import Row

TELL_FAILURES_EVERY = 60.0
"""Seconds between lines about a log that cannot be written, which fails for every request."""

log = logging.getLogger(__name__)


class LogUnwritable(RecsysError):
    """The disk is full, or gone."""


class Asker(NamedTuple):
    """What the log keeps of whoever got a list."""

    user_id: str | None = None
    context: str | None = None
    experiment: str | None = None
    timestamp: str | None = None
    """That of the request, if it has one."""


@dataclass
class Live:
    """Without a log and an experiment, it only passes requests on to `main`."""

    main: Reloader
    intake: Intake | None = None
    experiment: Experiment | None = None
    models: Mapping[str, Reloader] = field(default_factory=dict)
    lists: Mapping[str, FollowedLists] = field(default_factory=dict)
    """These two are by the source of an arm."""
    on_log_failure: Callable[[], None] = lambda: None
    _quiet_until: float = 0.0

    @property
    def reloaders(self) -> list[Reloader]:
        return list(dict.fromkeys([self.main, *self.models.values()]))

    @property
    def stale(self) -> bool:
        return any([r.stale for r in self.reloaders] + [f.stale for f in self.lists.values()])

    @contextmanager
    def polling(self) -> Iterator[None]:
        with ExitStack() as stack:
            for reloader in self.reloaders:
                stack.enter_context(
                    reloader.polling(self.poll_lists if reloader is self.main else None)
                )
            yield

    def poll_lists(self) -> None:
        for followed in self.lists.values():
            followed.poll(self.main.responder.inputs)

    def take_events(self, request: EventsRequest) -> EventsAnswer:
        if self.intake is None:
            raise InputError("The server keeps no events. Start it with --log FOLDER.")
        try:
            return collect(request.events, self.main.responder, self.intake)
        except OSError as error:
            self._tell_failure(error)
            raise LogUnwritable(
                f"The log cannot be written: {error.strerror}. Send the events again later."
            ) from None

    def recommend(self, request: RecommendRequest) -> ListResponse:
        response, askers = self._lists(request)
        return self._logged(response, "recommend", request, askers)

    def recommend_batch(self, requests: list[RecommendRequest]) -> list[ListResponse | Exception]:
        """For requests with one `batch_key`: the answer or the error that each would get alone."""
        users, half = [user for each in requests for user in each.users], len(requests) // 2
        try:
            whole, askers = self._lists(requests[0].model_copy(update={"users": users}))
        except Exception as error:
            if not half:
                return [error]
            return self.recommend_batch(requests[:half]) + self.recommend_batch(requests[half:])
        if half and whole.notices and any(user.time is not None for user in users):
            # A notice about a time may be meant for only some of them.
            return [self.recommend_batch([each])[0] for each in requests]
        answers: list[ListResponse | Exception] = []
        for start, stop in pairwise(accumulate((len(r.users) for r in requests), initial=0)):
            try:
                own = whole.part(start, stop)
                answers.append(self._logged(own, "recommend", requests[0], askers[start:stop]))
            except InputError as error:
                answers.append(error)
        return answers

    def _lists(self, request: RecommendRequest) -> tuple[ListResponse, list[Asker | None]]:
        main, users = self.main.responder, request.users
        unknown = self._unknown_context(users)
        if self.intake is None and self.experiment is None:
            return main.recommend(request), []
        check_size(request)
        contexts = [context_text(user.context, f"users.{n}") for n, user in enumerate(users)]
        ids = cleaned(pa.array(user_ids(users), pa.string()), main.inputs.manifest.data, "user")
        times = iso_times(RequestContext(main.times_of(users)).times(len(users)))
        times_given = [None if u.time is None else t for u, t in zip(users, times, strict=True)]
        response = self._by_arm(main, request, ids, unknown)
        label = self.experiment.label if self.experiment else None
        about = [
            None if gone else Asker(user or None, context, label if user else None, when)
            for user, context, when, gone in zip(
                ids.to_pylist(), contexts, times_given, main.is_erased(ids), strict=True
            )
        ]
        return response, about

    def of_items(self, route: str, request: ListRequest) -> ListResponse:
        """`similar`, `together` or `trending`. They name no user, and so have no arm."""
        response = getattr(self.main.responder, route)(request)
        return self._logged(response, route, request, [Asker()] * len(response.results))

    def _unknown_context(self, users: list[User]) -> list[str]:
        """A name that no model has is a mistake, unless a log keeps it for the next training."""
        moments = [u.context for u in users] + [e.context for u in users for e in u.recent_events]
        keys, faults = sorted({key for context in moments for key in context or ()}), []
        for reloader in self.reloaders if keys else ():
            try:
                check_context(keys, reloader.responder.bundle.manifest)
            except InputError as error:
                faults.append(f"context: {error}")
        if self.intake is None and len(faults) == len(self.reloaders):
            raise InputError(faults[0])
        return faults

    def _by_arm(
        self, main: Responder, request: RecommendRequest, ids: pa.Array, notices: list[str]
    ) -> ListResponse:
        texts = ids.to_pylist()
        erased = self.intake.log.forgotten().has(ids) if self.intake else [False] * len(ids)
        groups: dict[Arm | None, dict[int, User]] = defaultdict(dict)
        for place, user in enumerate(request.users):
            arm = self.experiment.arm_of(texts[place]) if self.experiment and texts[place] else None
            # Until the events are loaded again, they hold those of a user who was just erased.
            known_as = None if erased[place] else texts[place]
            groups[arm][place] = user.model_copy(update={"user_id": known_as})
        results: list[dict[str, Any]] = [{"user_id": user} for user in user_ids(request.users)]
        ignored = Ignored()
        for arm, users in groups.items():
            part = self._of_arm(arm, main, request, list(users.values()))
            for place, result in zip(users, part.results, strict=True):
                results[place] = result | results[place]
            ignored.update(moved(part.ignored, list(users)))
            notices = [*notices, *part.notices]
        return ListResponse.of_users(main.version, results, ignored, notices)

    def _of_arm(
        self, arm: Arm | None, main: Responder, request: RecommendRequest, users: list[User]
    ) -> ListResponse:
        model = self.models.get(arm.source, self.main) if arm else self.main
        responder = main if model is self.main else model.responder
        fixed = self.lists[arm.source].lists if arm and not arm.is_model else None
        if self.intake and fixed is None:
            users = _with_pending(users, responder, self.intake)
        response = responder.recommend(request.model_copy(update={"users": users}), fixed)
        if arm:
            version = responder.version if fixed is None or arm.source == TRENDING else None
            for result in response.results:
                result |= {"arm": arm.name, "version": version}
        return response

    def _logged(
        self, response: ListResponse, route: str, request: ListRequest, askers: list[Asker | None]
    ) -> ListResponse:
        """The list of an erased user has no asker, and is not kept."""
        for result in response.results if self.intake else ():
            result["request_id"] = secrets.token_hex(12)
        _ = response.body  # An answer that is refused for its size was not served.
        if self.intake is None:
            return response
        (now,) = iso_times(np.array([time.time_ns() // 1000]))
        shared = {"route": route, "version": response.content["version"]}
        lists = (
            _impressions(
                result,
                shared | asker._asdict() | {"timestamp": asker.timestamp or now},
                request.offset,
            )
            for result, asker in zip(response.results, askers, strict=True)
            if asker
        )
        try:
            self.intake.log.add_lists(list(chain.from_iterable(lists)))
        except OSError as error:
            self._tell_failure(error)
        return response

    def _tell_failure(self, error: Exception) -> None:
        self.on_log_failure()
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + TELL_FAILURES_EVERY
            log.warning("Events are refused and lists are not logged: %s", error)


def _with_pending(users: list[User], responder: Responder, intake: Intake) -> list[User]:
    """Events that the responder has not loaded yet come with the request."""
    loaded = responder.inputs.events
    if not isinstance(loaded, LoadedEvents) or intake.position() == loaded.position:
        return users

    def extended(user: User) -> User:
        pending = intake.pending(str(user.user_id or ""), loaded.position)[-MAX_EVENTS:]
        if not (pending := list(compress(pending, responder.knows([e.item_id for e in pending])))):
            return user
        events = [
            Event.model_construct(
                item_id=e.item_id,
                time=when,
                event=e.event,
                value=e.value,
                context=json.loads(e.context or "{}"),
            )
            for e, when in zip(
                pending, iso_times(np.array([e.micros for e in pending])), strict=True
            )
        ]
        return user.model_copy(update={"recent_events": events + user.recent_events})

    return list(map(extended, users))


def _impressions(result: dict[str, Any], about: Row, offset: int) -> list[Row]:
    """An empty list has one row without an item: its user is in the experiment all the same."""
    own = {key: result.get(key, about.get(key)) for key in ("request_id", "version", "arm")}
    places: list[tuple[str | None, int | None]] = [
        (entry["item_id"], n) for n, entry in enumerate(result["items"], offset + 1)
    ]
    return [
        {**about, **own, "event": IMPRESSION, "item_id": item, "position": n}
        for item, n in places or [(None, None)]
    ]
