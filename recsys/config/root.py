"""The settings of a run."""

from difflib import get_close_matches
from functools import reduce
from operator import getitem
from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from recsys import migrate
from recsys.config.reading import DataConfig, FeaturesConfig
from recsys.config.section import Section
from recsys.config.training import (
    IndexConfig,
    ObjectiveConfig,
    RankerConfig,
    RetrievalConfig,
    SplitConfig,
    TrainConfig,
)
from recsys.errors import InputError


class Config(Section):
    """All settings. None is required: `Config(retrieval={"epochs": 5})` changes just one."""

    version: Literal[1] = Field(default=1, description="The version of this file format.")
    seed: int = Field(
        default=0, ge=0, lt=2**31, description="The same seed, data and machine repeat a run."
    )
    data: DataConfig = DataConfig()
    features: FeaturesConfig = FeaturesConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    split: SplitConfig = SplitConfig()
    retrieval: RetrievalConfig = RetrievalConfig()
    ranker: RankerConfig = RankerConfig()
    index: IndexConfig = IndexConfig()
    train: TrainConfig = TrainConfig()

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**migrate.settings(settings))
        except ValidationError as error:
            raise InputError("\n".join(map(_explain, error.errors()))) from None


def setting_fields() -> dict[str, FieldInfo]:
    """Every setting by its dotted name."""
    fields: dict[str, FieldInfo] = {}
    for name, field in Config.model_fields.items():
        if isinstance(field.default, Section):
            inner = type(field.default).model_fields
            fields |= {f"{name}.{key}": value for key, value in inner.items()}
        else:
            fields[name] = field
    return fields


def flat_settings(config: Config) -> dict[str, Any]:
    """Every setting's value by its dotted name, as JSON would hold it."""
    nested = config.model_dump(mode="json")
    return {name: reduce(getitem, name.split("."), nested) for name in setting_fields()}


def _explain(fault: ErrorDetails) -> str:
    key, given = ".".join(map(str, fault["loc"])), fault["input"]
    if fault["type"] == "extra_forbidden":
        if isinstance(given, dict) and given:
            key = f"{key}.{next(iter(given))}"
        return f"There is no setting {key!r}. Did you mean {_nearest(key)!r}?"
    if key == "version":
        return f"These settings have format version {given!r}; this release reads 1. Upgrade it."
    if fault["type"] == "model_type":
        return f"{key!r} is a group of settings. Set one of them, such as {_nearest(key + '.')!r}."
    return f"Setting {key!r} cannot be {given!r}: {fault['msg'][0].lower()}{fault['msg'][1:]}."


def _nearest(key: str) -> str:
    """A key without a dot may be the second half of a setting's name."""
    names = {name: name for name in setting_fields()}
    names |= {name.rpartition(".")[2]: name for name in names if "." not in key}
    return names[get_close_matches(key.lower(), names, 1, 0)[0]]
