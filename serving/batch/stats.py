"""What a job made, in figures."""

from dataclasses import astuple, dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class JobStats:
    """Counts that add up over parts."""

    asked: int = 0
    rows: int = 0
    empty: int = 0
    short: int = 0
    """Lists with some items, but fewer than `k`."""
    fallback: int = 0
    defused: int = 0
    """CSV cells that got an apostrophe."""

    @classmethod
    def of(cls, table: pa.Table, asked: int, k: int | None) -> Self:
        firsts = table.filter(pc.equal(table["rank"], 1))
        full = int((table["rank"].to_numpy() == (k or 1)).sum())
        personal = firsts["personalized"] if "personalized" in table.column_names else None
        fallback = 0 if personal is None else personal.combine_chunks().false_count
        return cls(asked, len(table), asked - len(firsts), len(firsts) - full, fallback)

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def notices(self, role: str, k: int | None, listed: str = "item") -> list[str]:
        told = {
            "Users about whom nothing is known, who got the fallback list": self.fallback,
            f"Lists shorter than {k or 0:,}, because no more {listed}s qualify": self.short,
            f"{role.capitalize()}s without a list, because no {listed} qualifies": self.empty,
        }
        notices = [f"{text}: {count:,}." for text, count in told.items() if count]
        if self.defused:
            notices.append(
                f"CSV cells that got a leading apostrophe, so that no spreadsheet runs them as "
                f"formulas: {self.defused:,}. Parquet and JSON Lines keep ids exact."
            )
        return notices
