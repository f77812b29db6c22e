"""Lists for the moment in which they are asked: the hour, and a column such as the weather.

Nothing is declared. `train` tests each such column, and gives those that tell something to both
stages: to the query tower as tokens, and to the ranker as features.
"""

import recsys

import numpy as np
import pyarrow as pa


def cafe(orders=5000):
    """Breakfast is for mornings, and hot dishes mostly for rain. The till tells nothing."""
    rng = np.random.default_rng(0)
    is_morning, is_wet = rng.random((2, orders)) < 0.5
    hours = 24 * rng.integers(120, size=orders) + np.where(is_morning, 7, 17)
    minutes = 60 * hours + rng.integers(180, size=orders)
    is_hot = is_wet ^ (rng.random(orders) < 0.1)
    suited = np.where(is_morning, "breakfast", "dinner"), np.where(is_hot, "hot", "cold")
    dishes = zip(*suited, rng.integers(10, size=orders), strict=True)
    columns = {
        "user_id": [f"guest{n}" for n in rng.integers(300, size=orders)],
        "item_id": [f"{warmth} {meal} {n}" for meal, warmth, n in dishes],
        "time": np.datetime64("2025-01-01T00:00:00") + 60 * minutes,
        "weather": np.where(is_wet, "rain", "sun"),
        "till": rng.choice(["left", "right"], orders),
    }
    return pa.table(columns)


if __name__ == "__main__":
    run = recsys.train(cafe(), out="runs/cafe")
    print("In use:", [context["name"] for context in run.metrics["tasks"]["context"]])
    print(run.metrics["in_context"]["any"]["verdict_text"])

    model = recsys.load(run)
    wet_morning = model.recommend("guest1", k=5, at="2025-05-02 08:00", context={"weather": "rain"})
    print(wet_morning["item_id"].to_pylist())

    # What is missing or unknown is left open, and a stranger's list follows the moment too.
    evening = model.recommend("stranger", k=5, at="2025-05-02 19:00", context={"weather": "fog"})
    print(evening["item_id"].to_pylist())
