"""Choosing, pruning and resuming, on an objective that trains nothing."""

import zlib

import numpy as np
import pyarrow as pa
import pytest

import recsys
from recsys.evaluation.group_scores import group_scores
from recsys.pipelines.progress import Progress
from recsys.pipelines.training.checkpoints import Checkpoints
from recsys.pipelines.tuning.history import History, Trial
from recsys.pipelines.tuning.outcome import outcome
from recsys.pipelines.tuning.search import Budget, Search
from recsys.pipelines.tuning.study import is_poor

USERS = pa.array([f"u{n}" for n in range(1000)])
EASE = np.random.default_rng(0).random(1000) / 2
SPACE, DEFAULTS = {"a": list(range(9)), "b": list(range(9))}, {"a": 2, "b": 2}


def scores(gain, seed, noise=0.05):
    return group_scores(USERS, EASE + np.random.default_rng(seed).normal(gain, noise, 1000))


def complete(gain=0.0, seed=0, noise=0.05, curve=(0.1, 0.2, 0.3)):
    found = scores(gain, seed, noise)
    return Trial(settings={"a": seed}, state="complete", curve=curve, seconds=1, scores=found)


class Hill:
    """Best at a = b = 6."""

    def __init__(self, fault=lambda settings, calls: None):
        self.fault, self.tried, self.logged = fault, [], []

    def validate(self, settings, report, task):
        self.tried.append(settings)
        if error := self.fault(settings, len(self.tried)):
            raise error
        height = 1 - np.hypot(settings["a"] - 6, settings["b"] - 6) / 20
        for epochs in range(1, 6):
            report([height + n / 1000 for n in range(1, epochs + 1)], epochs == 5)
        return scores(height / 4, zlib.crc32(repr(settings).encode()))

    def log(self, number, trial):
        self.logged.append(number)


@pytest.fixture
def checkpoints(tmp_path):
    return Checkpoints(tmp_path / "checkpoints", reads=True, writes=True)


def searched(checkpoints, objective=None, space=SPACE, starts=(DEFAULTS,), **budget):
    search = Search(space, list(starts), Budget(**budget), seed=0)
    return search.run(objective or Hill(), checkpoints, Progress())


def test_a_search_starts_from_the_defaults_climbs_and_stops_poor_trials(checkpoints):
    own = {"a": -3, "b": 2}

    trials = searched(checkpoints, starts=[DEFAULTS, own], trials=20)

    assert [trial.settings for trial in trials[:2]] == [DEFAULTS, own]
    assert (trials[1].state, len(trials[1].curve)) == ("pruned", 2)
    assert len({tuple(trial.settings.values()) for trial in trials}) == 20
    best = trials[outcome(trials)["winner"] - 1].settings
    assert abs(best["a"] - 6) + abs(best["b"] - 6) <= 1


@pytest.mark.parametrize("budget", [{}, {"trials": 50}, {"minutes": 60}])
def test_a_small_space_is_tried_once_over(budget, checkpoints):
    trials = searched(checkpoints, space={"a": [2, 6], "b": [5, 6]}, **budget)

    tried = sorted(tuple(trial.settings.values()) for trial in trials)
    assert tried == [(2, 2), (2, 5), (2, 6), (6, 5), (6, 6)]


def test_the_minutes_before_a_resume_count(checkpoints):
    long = complete().model_copy(update={"settings": DEFAULTS, "seconds": 61})
    History(trials=[long]).save(checkpoints)

    assert searched(checkpoints, minutes=1) == (long,)


@pytest.mark.parametrize(
    ("curve", "is_done", "poor"),
    [
        ([0.01], False, False),
        ([0.19, 0.19], False, True),
        ([0.05, 0.1], False, False),
        ([0.25, 0.24], False, False),
        ([0.1, 0.2, 0.25, 0.26], False, True),
        ([0.1, 0.2, 0.295], True, True),
        ([0.1, 0.3, 0.2], True, False),
    ],
)
def test_a_trial_is_held_to_the_others_after_as_many_epochs(curve, is_done, poor):
    assert is_poor(curve, is_done, [complete()]) == poor
    assert not is_poor(curve, is_done, [])


def test_among_equals_the_defaults_nearly_always_win():
    searches = [[complete(seed=10 * n + place) for place in range(10)] for n in range(200)]

    fooled = sum(outcome(trials)["winner"] != 1 for trials in searches)

    # Each trial's own 95% interval would be fooled in about 25 of them.
    assert fooled <= 10
    assert sum(max(each, key=lambda t: t.validation) is not each[0] for each in searches) > 160


def test_the_best_of_the_clear_leads_wins_and_not_a_greater_one_that_may_be_luck():
    trials = [complete(), complete(0.02, 1), complete(0.03, 2), complete(0.1, 3, noise=3)]

    result = outcome(trials)

    assert result["trials"][3]["validation"] > result["trials"][2]["validation"]
    assert result["winner"] == 3 and result["text"].startswith("Trial 3 wins, with a=2.")


def test_a_killed_search_goes_on_as_if_unbroken(checkpoints, tmp_path):
    whole = searched(Checkpoints(tmp_path / "whole", True, True), trials=9)
    with pytest.raises(KeyboardInterrupt):
        searched(checkpoints, Hill(lambda _, calls: calls == 8 and KeyboardInterrupt), trials=9)

    resumed = searched(checkpoints, objective := Hill(), trials=9)

    assert objective.logged == [8, 9]
    assert [t.model_dump(exclude={"seconds"}) for t in resumed] == [
        t.model_dump(exclude={"seconds"}) for t in whole
    ]


def test_once_the_winner_is_being_trained_no_trial_is_added(checkpoints):
    trials = searched(checkpoints, trials=2)

    assert searched(checkpoints, trials=5) == trials


@pytest.mark.parametrize(
    ("facts", "message"), [({"recsys_search": 2}, "newer format 2"), ({"trials": 1}, "damaged")]
)
def test_a_search_that_cannot_be_read_is_refused(facts, message, checkpoints):
    checkpoints.save("search", facts, {})

    with pytest.raises(recsys.InputError, match=message):
        searched(checkpoints)


def test_a_trial_that_fails_costs_only_itself(checkpoints):
    objective = Hill(lambda _, calls: calls in (1, 3) and recsys.RecsysError("It is NaN.\nMore"))

    result = outcome(
        searched(checkpoints, objective, starts=[DEFAULTS, {"a": 6, "b": 6}], trials=4)
    )

    assert [each["error"] for each in result["trials"]] == ["It is NaN.", None] * 2
    assert result["winner"] == 2 and "has your settings" in result["text"]


def test_a_fault_that_no_start_gets_past_ends_the_search(checkpoints):
    objective = Hill(lambda *_: recsys.InputError("The ranker cannot be used."))

    with pytest.raises(recsys.InputError, match="cannot be used"):
        searched(checkpoints, objective)

    assert objective.tried == [DEFAULTS]
