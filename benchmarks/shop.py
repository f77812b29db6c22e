"""Writes a generated shop's events: `python -m benchmarks.shop FILE USERS ITEMS EVENTS [TEXTS]`.

`TEXTS` further columns hold text that describes neither the user nor the item.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv

from recsys.data.synthetic import generate_shop

TEXT_VALUES = (50, 10_000, 1_000_000, 10**15)
"""How many different values such a column can have, in turn. The last hardly ever repeats."""


def main(path: Path, users: int, items: int, events: int, texts: int = 0) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        generate_shop(users=users, items=items, events=events).write(folder)
        log = Path(folder, "events.csv")
        if texts:
            add_texts(log.rename(log.with_name("narrow.csv")), log, texts)
        log.replace(path)


def add_texts(source: Path, target: Path, count: int) -> None:
    rng, options = np.random.default_rng(0), {"quoting_style": "none", "quoting_header": "none"}
    with target.open("wb") as file:
        for batch in pyarrow.csv.open_csv(source):
            for number in range(count):
                values = rng.integers(TEXT_VALUES[number % len(TEXT_VALUES)], size=len(batch))
                text = pc.binary_join_element_wise("some words and", pc.cast(values, "string"), " ")
                batch = batch.append_column(f"extra_{number}", text)
            form = pyarrow.csv.WriteOptions(include_header=not file.tell(), **options)
            pyarrow.csv.write_csv(batch, file, form)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
