"""Of the whole log, `--events` keeps what the bundle lacks, and gives the lists that all would."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from recsys.ingest import later_log
from recsys.serving.bundle.users import UserFile
from recsys.serving.engine import new_events
from recsys.serving.engine.inputs import InputPaths, Inputs
from recsys.serving.engine.new_events import KnownLog
from tests import logs
from tests.serving import jobs

USERS = [f"u{n}" for n in range(12)]


def known_log(model):
    return KnownLog(model._bundle.manifest, model._bundle.users, model._catalogue.ids)


@pytest.fixture(scope="module")
def feed():
    """Some users' part of the log, and as much again that came late or after it."""
    log, _ = logs.feed()
    own = log[log.user_id.isin(USERS)]
    late = own[:40].assign(time=own.time[:40] + pd.Timedelta(hours=1), request_id="late")
    later = own[-40:].assign(time=own.time[-40:] + pd.Timedelta(days=20), request_id="later")
    return own, pd.concat([late, later])


@pytest.mark.filterwarnings("ignore:Fresh events were")
def test_late_events_and_impressions_stay_and_the_lists_are_the_same(feed_model, feed, monkeypatch):
    own, new = feed
    whole = pd.concat([own, new])
    monkeypatch.setattr(later_log, "PART_ROWS", 400)

    kept, alone = (known_log(feed_model).read_new(each) for each in (whole, new))
    lists = feed_model.recommend(USERS, events=whole)

    assert (kept.known, alone.known) == (len(own), 0)
    np.testing.assert_equal([kept.time, dict(kept.details)], [alone.time, dict(alone.details)])
    assert lists != feed_model.recommend(USERS)
    monkeypatch.setattr(KnownLog, "_holds", lambda _, events: np.zeros(len(events), bool))
    jobs.assert_same_lists(lists, feed_model.recommend(USERS, events=whole))


def test_impressions_older_than_those_that_a_bundle_keeps_are_known(feed_model, feed, monkeypatch):
    def lookup(self, ids, whole=UserFile.lookup):
        found, is_known = whole(self, ids)
        return replace(found, shown=found.shown.latest(10)), is_known

    monkeypatch.setattr(UserFile, "lookup", lookup)
    assert len(known_log(feed_model).read_new(feed[0])) > 0
    monkeypatch.setattr(new_events, "KEPT_IMPRESSIONS", 10)
    assert len(known_log(feed_model).read_new(feed[0])) == 0


def test_without_times_new_repeats_are_not_judged_a_second_time(films_model):
    log = logs.films().to_pandas()
    repeats = log[log.user_id.isin(USERS)].groupby("user_id").head(1)
    whole = pd.concat([log, repeats])

    kept = known_log(films_model).read_new(whole)

    assert (kept.known, len(kept)) == (len(log), len(USERS))
    assert films_model.user_vectors(USERS, events=whole) != films_model.user_vectors(USERS)


def test_known_events_are_reported_as_used(news_run, tmp_path):
    log = logs.news()[:500]
    pd.concat([log, log[:1].assign(user_id="new")]).to_csv(tmp_path / "all.csv", index=False)

    inputs = Inputs.read(InputPaths(news_run, events=str(tmp_path / "all.csv")))

    assert inputs.events.user_ids.to_pylist() == ["new"]
    assert inputs.notices([]) == ["Fresh events: 501 used and counted."]
