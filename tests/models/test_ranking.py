import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.errors import InputError
from recsys.evaluation.scoring import _packed
from recsys.features import DEFAULT_FEATURES, ItemFeature
from recsys.models.ranking import Standardization
from recsys.pipelines.training.schedules import HALVED_AFTER, LearningRateDecay
from recsys.recipe import Recipe
from tests.models.worked_log import USERS, bound, build_module, rank


@settings(max_examples=30)
@given(centre=st.sampled_from([0, 70_000, -1.7e9]), exponent=st.integers(-9, 12))
def test_a_feature_of_any_scale_trains_as_it_is_served(centre, exponent):
    spread = max(10.0**exponent, abs(centre) * 1e-4)
    noise = np.random.default_rng(0).standard_normal((500, 1))
    served = np.hstack([centre + spread * noise, np.full_like(noise, centre)]).astype(np.float32)
    packed, centres, scales = _packed(served, ["varies", "constant"])
    trained, standardization = packed * scales + centres, Standardization()
    standardization(served)

    standardization.adapt(trained)

    expected = np.hstack([(noise - noise.mean()) / noise.std(), np.zeros_like(noise)])
    for features in (trained, served):
        np.testing.assert_allclose(standardization(features), expected, atol=0.01)


def test_rolling_forward_begins_at_the_first_rate_and_ends_at_zero():
    rate = LearningRateDecay(0.01)
    assert float(rate(HALVED_AFTER)) == pytest.approx(0.005)

    rate.anneal(start=1000, steps=2 * HALVED_AFTER)

    rates = [float(rate(1000 + n * HALVED_AFTER)) for n in range(4)]
    assert rates == pytest.approx([0.01, 0.005 / 2, 0, 0])


def test_a_feature_that_turns_out_not_finite_is_named():
    with pytest.raises(InputError, match="'margin' is not finite"):
        _packed(np.float32([[1, 2], [1, np.nan]]), ["price", "margin"])


def test_a_stored_plan_keeps_its_features_when_the_recipe_has_gained_one(module, worked_model):
    price = ItemFeature("price", lambda known: known.column("price"))
    plan = module.stages["rank"].plan
    stored = plan.model_copy(update={"features": plan.features[::-1]})

    later = build_module(Recipe(features=[price, *DEFAULT_FEATURES]), {"rank": stored})

    assert (
        later.stages["rank"].plan == stored and "price" in later.stages["rank_cart"].plan.features
    )
    before, after = (rank(model, USERS[0]).features for model in (worked_model, bound(later)))
    np.testing.assert_allclose(after[..., ::-1], before, atol=1e-6)
