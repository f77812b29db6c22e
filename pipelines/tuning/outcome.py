"""Which trial wins, and how a search is put in words."""

from collections.abc import Sequence

from recsys.evaluation.group_scores import paired_difference
from recsys.evaluation.results import Interval, SearchResult, TrialResult
from recsys.pipelines.reporting.wording import counted, signed_interval
from recsys.pipelines.tuning.history import Trial
from recsys.pipelines.tuning.space import Settings


def outcome(trials: Sequence[Trial]) -> SearchResult:
    """The first complete trial wins, unless some lead it by more than noise: then their best."""
    results = _results(trials)
    first, *others = (each for each in results if each["state"] == "complete")
    others.sort(key=lambda each: -(each["validation"] or 0))
    clear = [each for each in others if each["lead"] and (each["lead"]["low"] or 0) > 0]
    winner = clear[0] if clear else first
    kept = "the defaults" if first["number"] == 1 else "your settings"
    if not others:
        text = f"The run has {kept}: no other trial {_why_alone(results)}."
    elif clear:
        text = (
            f"Trial {winner['number']} wins, with {changes(winner['settings'], trials[0].settings)}"
            f". It leads {kept} by more than noise: {_lead(winner, len(results))}."
        )
    else:
        text = (
            f"The run has {kept}: no trial leads them by more than noise. The best other is trial "
            f"{others[0]['number']}: {_lead(others[0], len(results))}."
        )
    return {"trials": results, "winner": winner["number"], "text": text}


def trial_line(trials: Sequence[Trial]) -> str:
    """For the last of these."""
    trial = _results(trials)[-1]
    lead = f" ({trial['lead']['value']:+.4f})" if trial["lead"] else ""
    ending = {
        "complete": f"validation NDCG@10 {trial['validation'] or 0:.4f}{lead}",
        "pruned": f"stopped after {counted(trial['epochs'], 'epoch')}",
        "failed": f"failed: {trial['error']}",
    }
    changed = changes(trial["settings"], trials[0].settings)
    return f"Trial {trial['number']}, with {changed}: {ending[trial['state']]}"


def changes(settings: Settings, defaults: Settings) -> str:
    changed = (f"{key}={value}" for key, value in settings.items() if value != defaults[key])
    return " ".join(changed) or "the defaults"


def _results(trials: Sequence[Trial]) -> list[TrialResult]:
    first = next((trial.scores for trial in trials if trial.scores), None)

    def lead(trial: Trial) -> Interval | None:
        if not trial.scores or not first or trial.scores is first:
            return None
        # A pruned trial counts too, since it had its chance to look good by luck.
        return paired_difference(trial.scores, first, comparisons=len(trials) - 1)

    return [
        {
            "number": number,
            "settings": trial.settings,
            "state": trial.state,
            "epochs": len(trial.curve),
            "seconds": trial.seconds,
            "validation": trial.validation,
            "lead": lead(trial),
            "error": trial.error,
        }
        for number, trial in enumerate(trials, 1)
    ]


def _why_alone(results: list[TrialResult]) -> str:
    is_pruned = any(each["state"] == "pruned" for each in results)
    return "kept up with them" if is_pruned else "was completed"


def _lead(trial: TrialResult, trials: int) -> str:
    lead = trial["lead"]
    if lead is None or lead["low"] is None:
        return "there are too few validation users to judge it"
    return (
        f"its validation NDCG@10 differs by {signed_interval(lead)}, with a 95% interval that "
        f"allows for {trials} trials"
    )
