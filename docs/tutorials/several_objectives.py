"""One ranker for views, carts, purchases and ratings, with lists that are for revenue.

The ranker has a head for each objective. Every event is evidence for all of them, and each has its
own rivals and its own verdict.
"""

import recsys  # First, so that TensorFlow Recommenders gets the Keras 2 that it needs.

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow_recommenders as tfrs
import tf_keras

from recsys.models import RankingModel


def shared_bottom(spec):
    """One hidden layer that all objectives share, and an output for each, in the spec's order."""
    features = tf_keras.Input([len(spec.features)])
    shared = tf_keras.layers.Dense(32, "relu", kernel_regularizer=spec.regularizer)(features)
    both = tf_keras.layers.Concatenate()([features, shared])
    heads = tf_keras.layers.Dense(len(spec.objectives), kernel_initializer="zeros")(both)

    # Choices are learned by a softmax over each list, unless `task` says otherwise.
    ratings = tfrs.tasks.Ranking(tf_keras.losses.Huber())
    return RankingModel(tf_keras.Model(features, heads), rating_task=ratings)


def with_reviews(events):
    """Each purchase is followed by a review, and some products are better than others."""
    rng, bought = np.random.default_rng(0), events.filter(pc.field("event") == "purchase")
    product = np.unique(bought["item_id"].to_numpy(), return_inverse=True)[1]
    stars = rng.normal(3.8, 0.8, len(bought))[product] + rng.normal(0, 0.5, len(bought))
    reviews = bought.drop_columns("event").append_column("event", [["review"] * len(bought)])
    reviews = reviews.append_column("rating", [stars.round().clip(1, 5)])
    return pa.concat_tables([events, reviews], promote_options="default")


recipe = recsys.Recipe(ranker=shared_bottom)

if __name__ == "__main__":
    shop = recsys.generate_shop(users=1000, items=300, events=20_000)
    config = recsys.Config(objective={"event": "purchase", "value": "price"})
    events = with_reviews(shop.events)
    run = recsys.train(events, items=shop.items, out="runs/revenue", config=config, recipe=recipe)
    for name, result in run.metrics["objectives"].items():
        print(f"{name}: {result['verdict_text']}")

    # The run's own lists are by the chance of a purchase times the price. The others are there too.
    model, user = recsys.load(run), shop.events["user_id"][0].as_py()
    for objective in ("purchase", "view", "rating"):
        print(model.recommend(user, k=3, objective=objective, columns="price").to_pylist())
