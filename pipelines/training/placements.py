"""The other placements of a site: discover, together, cart and audience.

Each goes the way of the main list. It learns from the validation windows, the last of which
chooses between its model and its plain rivals, and the test window gives its verdict.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, cast

import numpy as np

from recsys.data.ranking_examples import RankingExamples
from recsys.data.tasks import Objective
from recsys.evaluation import audience
from recsys.evaluation.audience import AudienceHoldout, PairExamples, fit_audience, rival_model
from recsys.evaluation.baskets import BASKET_PLACEMENTS, basket_holdout
from recsys.evaluation.comparison import as_placement, compare, compare_figures
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.metrics import NDCG, accuracy
from recsys.evaluation.results import PlacementResult, Served
from recsys.evaluation.scenarios import Scenario
from recsys.evaluation.scoring import ScoredHoldout, score
from recsys.evaluation.selection import choose_served, overruled
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.ranking import RankerTrainer, SelectedRanker
from recsys.pipelines.training.snapshot import Snapshot, TrainedRanker
from recsys.plan import AudienceModel, Placement
from recsys.serving.engine.audience import RIVALS, UNFITTED

REMEDY = "Bring a longer log."
AUDIENCE_REMEDY = (
    f"At most {audience.ITEMS} are tested, so raise split.days: a longer window gives each of "
    "them more choices."
)
CART_EPOCHS = 4
"""The ranker of carts has many examples and little to learn."""
MOST_USERS = 5000
"""Of the discover placement, which has no ranker of its own to train."""


@dataclass(frozen=True)
class PlacementWindow:
    """What the placements learn from one window."""

    baskets: Holdout
    carts: RankingExamples
    pairs: dict[str, PairExamples]
    audience: AudienceHoldout | None
    """Kept only for the last validation window, on which the audience's model is chosen."""


@dataclass(frozen=True)
class Placements:
    """What validation chose for each placement."""

    cart: TrainedRanker | None = None
    audience: AudienceModel = UNFITTED
    served: dict[str, Served] = field(default_factory=dict)

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        names = snapshot.served | {
            placement: each["name"] for placement, each in self.served.items()
        }
        snapshot = snapshot.with_ranker("rank_cart", self.cart) if self.cart else snapshot
        return replace(snapshot, served=names, audience=self.audience)

    def after_test(self, results: dict[str, PlacementResult], main_lost: bool) -> Self:
        """What lost to a baseline serves it. `discover` also goes if the main ranker does."""
        served, model = dict(self.served), self.audience
        for placement, result in results.items():
            rival = result["comparison"]["baseline"] if result["comparison"] else None
            if rival and result["verdict"] == "worse":
                served[placement] = overruled(served[placement], rival)
                model = rival_model(rival) if placement == "audience" else model
            elif rival and main_lost and placement == "discover":
                served[placement] = overruled(
                    served[placement], rival, "the main list lost its test"
                )
        return replace(self, served=served, audience=model)


def gather(snapshot: Snapshot) -> PlacementWindow:
    """From the window that follows the snapshot."""
    baskets = _baskets(snapshot)
    carts = score(snapshot.pipeline, baskets, placement="cart", keep_examples=True).examples
    pairs, is_last = _audience(snapshot), snapshot.period + 1 == snapshot.data.split.validation[-1]
    return PlacementWindow(baskets, carts, pairs.examples(), pairs if is_last else None)


def select(
    snapshot: Snapshot, main: SelectedRanker, windows: list[PlacementWindow], context: Context
) -> Placements:
    """`snapshot` is that of the last of the `windows`, with the main ranker."""
    trainer = RankerTrainer(snapshot, context, "cart_ranker")
    epochs = min(CART_EPOCHS, snapshot.data.config.ranker.epochs)
    of_carts, carts = Scenario(Objective()), [[window.carts] for window in windows]
    cart = trainer.select({of_carts: carts}, {of_carts: windows[-1].baskets}, epochs)
    snapshot = snapshot.with_ranker("rank_cart", cart.ranker)
    snapshot = replace(
        snapshot, served=snapshot.served | dict.fromkeys(BASKET_PLACEMENTS, cart.served["name"])
    )
    served: dict[str, Served] = {}
    for placement, holdout in _holdouts(snapshot, main.validation, cart.validation).items():
        lists = _score(snapshot, placement, holdout).lists
        quality = {name: accuracy(each, holdout.truth)[NDCG] for name, each in lists.items()}
        ours = (main if placement == "discover" else cart).served["name"]
        quality = {ours: quality.pop("final")} | quality
        served[placement] = choose_served(
            quality, ours if placement == "discover" else "shared_baskets"
        )
    model, served["audience"] = _select_audience(windows)
    return Placements(cart.ranker, model, served)


def evaluate(snapshot: Snapshot, chosen: Placements, users: Holdout) -> dict[str, PlacementResult]:
    """On the window that follows the snapshot, whose main holdout is `users`."""
    results: dict[str, PlacementResult] = {}
    for placement, holdout in _holdouts(snapshot, users, _baskets(snapshot)).items():
        if len(holdout):
            unit = "user" if placement == "discover" else "basket"
            found = compare(
                _score(snapshot, placement, holdout), holdout, snapshot.catalogue, REMEDY, unit
            )
            results[placement] = as_placement(found, NDCG, chosen.served[placement])
    pairs = _audience(snapshot)
    models = {"final": chosen.audience} | {name: rival_model(name) for name in RIVALS}
    precision = {name: pairs.precision(model) for name, model in models.items()}
    if (pairs.chosen & ~pairs.seen).any():
        served = chosen.served["audience"]
        results["audience"] = compare_figures(
            precision, audience.PRECISION, served, AUDIENCE_REMEDY, "item"
        )
    return results


def _select_audience(windows: list[PlacementWindow]) -> tuple[AudienceModel, Served]:
    """With a single window, one half of the items teaches and the other validates."""
    earlier = [window.pairs for window in windows[:-1]]
    latest = cast(AudienceHoldout, windows[-1].audience)
    tried = fit_audience(earlier or [latest.examples(slice(0, None, 2))])
    models = {"audience_model": tried} | {name: rival_model(name) for name in RIVALS}
    items = slice(None) if earlier else slice(1, None, 2)
    quality = {name: latest.precision(model)[items] for name, model in models.items()}
    served = choose_served(quality, "audience_model")
    if served["name"] in RIVALS:
        return models[served["name"]], served
    return fit_audience([window.pairs for window in windows]), served


def _holdouts(snapshot: Snapshot, users: Holdout, baskets: Holdout) -> dict[Placement, Holdout]:
    """Only a plain main list that may hold repeats needs a discover placement beside it."""
    places = np.arange(len(baskets))
    found: dict[Placement, Holdout] = {}
    if snapshot.data.objectives[0].is_plain and snapshot.data.repeats:
        found["discover"] = users.only_new().head(MOST_USERS)
    return found | {
        placement: baskets.take(places[part]) for placement, part in BASKET_PLACEMENTS.items()
    }


def _score(snapshot: Snapshot, placement: Placement, holdout: Holdout) -> ScoredHoldout:
    pipeline_at = partial(snapshot.pipeline, seen="exclude" if placement == "discover" else "auto")
    scored = score(pipeline_at, holdout, placement=placement)
    scored.lists.pop("buy_again", None)
    return scored


def _baskets(snapshot: Snapshot) -> Holdout:
    least_weight = snapshot.module.architecture.profile.basket_weight
    return basket_holdout(snapshot.data, snapshot.period + 1, least_weight)


def _audience(snapshot: Snapshot) -> AudienceHoldout:
    return AudienceHoldout.of(snapshot.data, snapshot.period + 1, snapshot.catalogue)
