"""What Optuna decides: the settings of the next trial, and whether a trial is worth going on with.

Each answer comes from a study that is made anew from the trials so far. So Optuna needs no storage,
and a resumed search takes the turns of an unbroken one.
"""

from collections.abc import Iterator, Sequence

import optuna
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.trial import TrialState

from recsys.pipelines.tuning.history import Trial
from recsys.pipelines.tuning.space import Settings, Space

RANDOM_TRIALS = 5
"""Before TPE takes over. Optuna's own ten would be the whole of a usual search."""
DRAWS = 50
"""A sampler that offers only known settings so often has settled on them."""
EPOCHS_AHEAD = 3
"""A slow learner may yet catch up, so it is credited with its latest gain for so many epochs."""
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def sampled(space: Space, trials: Sequence[Trial], seed: int) -> Iterator[Settings]:
    """TPE's suggestions. They may have been tried already."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed + len(trials))
    study = _study(trials, space, sampler=sampler)
    for _ in range(DRAWS):
        yield {key: space[key][place] for key, place in study.ask(_places(space)).params.items()}


def is_poor(curve: Sequence[float], is_done: bool, trials: Sequence[Trial]) -> bool:
    """Whether retrieval trails the median of the complete trials, after as many epochs or all."""
    if not is_done and len(curve) < 2:
        return False
    hoped = 0 if is_done else EPOCHS_AHEAD * max(curve[-1] - curve[-2], 0)
    trial = _study(trials, {}, epochs=None if is_done else len(curve)).ask()
    trial.report(max(*curve, curve[-1] + hoped), 0)
    return trial.should_prune()


def _study(
    trials: Sequence[Trial],
    space: Space,
    sampler: optuna.samplers.BaseSampler | None = None,
    epochs: int | None = None,
) -> optuna.Study:
    """A trial's one intermediate value is the best of its first `epochs`."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It announces each new study.
    pruner = optuna.pruners.MedianPruner(n_startup_trials=1)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    optuna.logging.set_verbosity(verbosity)
    for trial in trials:
        # The defaults and the user's own settings may lie outside the space.
        inside = {key: values for key, values in space.items() if trial.settings[key] in values}
        past = optuna.create_trial(
            state=_STATES[trial.state],
            value=trial.validation,
            params={key: values.index(trial.settings[key]) for key, values in inside.items()},
            distributions=_places(inside),
            intermediate_values={0: max(trial.curve[:epochs])} if trial.curve else {},
        )
        study.add_trial(past)
    return study


def _places(space: Space) -> dict[str, BaseDistribution]:
    """Places in the lists of values, from which TPE can tell what lies near a good value."""
    return {key: IntDistribution(0, len(values) - 1) for key, values in space.items()}
