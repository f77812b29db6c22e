"""The arms of an experiment: who is in which, and where its lists come from."""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import accumulate
from typing import Self

from recsys.errors import InputError
from recsys.serving.registry.locate import holds_model
from recsys.storage import DatabaseTable, parse_place

TRENDING, REST = "trending", "control"
_OPTION = re.compile(r"\s*([\w.-]{1,50})\s*=\s*(\d{1,3}(?:\.\d{1,4})?)\s*%?\s*=\s*(\S.*)")


@dataclass(frozen=True)
class Arm:
    name: str
    percent: Decimal
    source: str
    """A model's place, that of a file of lists, or `TRENDING`."""

    @cached_property
    def is_model(self) -> bool:
        if self.source == TRENDING or isinstance(place := parse_place(self.source), DatabaseTable):
            return False
        return holds_model(place)


@dataclass(frozen=True)
class Experiment:
    arms: tuple[Arm, ...]
    """By name, so that the order of the options does not matter."""

    @classmethod
    def parse(cls, options: Sequence[str], run: str) -> Self:
        """What the percentages leave of 100 is the arm `control`, which `run` serves.

        >>> Experiment.parse(["new=12.50=trending"], "run").label
        'control=87.5,new=12.5'
        """
        arms = [_arm(option) for option in options]
        names, rest = [arm.name for arm in arms], 100 - sum(arm.percent for arm in arms)
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"--arm names {twice[0]!r} twice. Give each arm its own name.")
        if rest < 0 or (rest and REST in names):
            raise InputError(f"The arms have {100 - rest}% of the users. Make that 100.")
        arms += [Arm(REST, Decimal(rest), run)] if rest else []
        return cls(tuple(sorted(arms, key=lambda arm: arm.name)))

    @cached_property
    def label(self) -> str:
        """Tells the read-out the planned shares."""
        return ",".join(f"{arm.name}={arm.percent.normalize():f}" for arm in self.arms)

    def arm_of(self, user_id: str) -> Arm:
        """The names are hashed too, so that the next experiment deals the users anew."""
        digest = hashlib.sha256(f"{self._salt}:{user_id}".encode()).digest()
        return self.arms[bisect_right(self._ends, int.from_bytes(digest[:8]) % 1_000_000)]

    @cached_property
    def _salt(self) -> str:
        return ",".join(arm.name for arm in self.arms)

    @cached_property
    def _ends(self) -> list[int]:
        return list(accumulate(int(arm.percent * 10_000) for arm in self.arms))


def _arm(option: str) -> Arm:
    if not (match := _OPTION.fullmatch(option)) or not Decimal(match[2]):
        raise InputError(
            f"--arm cannot be {option!r}. Write it as new=50=runs/b: a name, a percentage above "
            "0, and a run, a bundle, a store, a file of lists or `trending`."
        )
    return Arm(match[1], Decimal(match[2]), match[3].strip())
