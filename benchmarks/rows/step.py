"""The retrieval training step, beside its bare arithmetic, its input and a larger catalogue."""

from benchmarks.bench import Bench, Result
from benchmarks.stopwatch import median, rate
from benchmarks.table import Line, Target


def measure(bench: Bench) -> Result:
    from benchmarks.rows.step_rates import Training, arithmetic

    steps, rounds = bench.size((256, 11), (32, 1))
    few, many = Training(bench.log("few-items")), Training(bench.log("large"))
    # By default a large catalogue gets narrower vectors, which must not flatter its speed.
    models = {"few": few, "many": many, "alike": Training(bench.log("few-items"), many.shape[2])}
    bare = arithmetic(*few.shape)
    sides = bare | {name: model.round for name, model in models.items()}
    # Taking turns gives every side the same share of the machine's slow minutes.
    turns = [{name: side(steps) for name, side in sides.items()} for _ in range(rounds + 1)][1:]

    def speed(name: str, batch: int) -> dict[str, float]:
        return rate(steps * batch, median(turn[name] for turn in turns))

    trained = {
        name: {
            "items": model.items,
            "shape": model.shape,
            "training": speed(name, model.shape[0]),
            "losses": model.losses,
        }
        for name, model in models.items()
    }
    trained["few"]["input"] = few.input_rate()
    speeds = {name: speed(name, few.shape[0]) for name in bare}
    return {**trained, "bare": speeds, "steps": steps, "rounds": rounds}


def lines(result: Result) -> list[Line]:
    few, many, unit = result["few"], result["many"], "examples/s"
    at_few, at_many = (f"{side['items']:,} items" for side in (few, many))
    return [
        *(
            Line(
                f"Training step, {at_few}",
                unit,
                few["training"],
                f"product and softmax alone, with {form}",
                bare,
                Target(least=0.55),
                _losses(few),
            )
            for form, bare in result["bare"].items()
        ),
        Line("`tf.data` alone", unit, few["input"], "training", few["training"], Target(least=5)),
        Line(
            f"Training step, {at_many}",
            unit,
            many["training"],
            f"{at_few}, both {many['shape'][2]} wide",
            result["alike"]["training"],
            Target(least=0.6),
            _losses(many),
        ),
    ]


def _losses(side: Result) -> str:
    return f"loss {side['losses'][0]:.2f} to {side['losses'][-1]:.2f}"


def method(result: Result) -> str:
    batch, candidates, width = result["few"]["shape"]
    return (
        f"`fit` with default settings on two logs that differ only in their catalogue: the median "
        f"of {result['rounds']} rounds of {result['steps']} steps, after one to warm up, with all "
        f"sides taking turns. The bare arithmetic scores {batch} queries against {candidates:,} "
        f"candidates, {width} wide, forward and backward in a `tf.function` loop, in two forms; "
        "ours uses the second. `tf.data` is timed over a whole epoch, shuffling included."
    )
