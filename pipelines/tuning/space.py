"""Which settings a search tries, and with which values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from recsys.config import Config
from recsys.config.root import flat_settings, setting_fields
from recsys.errors import InputError
from recsys.messages import quoted

Settings = dict[str, Any]
"""A value for each setting that is searched, by its dotted name."""
Space = dict[str, list[Any]]
"""The values to try, in rising order."""

GROUPS = ("retrieval", "ranker")
"""Any other setting would need the data read again, or would change what validation measures."""
DEFAULT_SPACE: Space = {
    "retrieval.dim": [32, 64, 128, 256],
    "retrieval.history": [5, 10, 20, 50],
    "retrieval.batch_size": [256, 512, 1024],
    "retrieval.negatives": [512, 1024, 2048],
    "retrieval.learning_rate": [0.0005, 0.001, 0.002, 0.004, 0.008],
    "retrieval.temperature": [0.05, 0.07, 0.1, 0.15, 0.2],
    "retrieval.dropout": [0.0, 0.15, 0.3, 0.5],
    "ranker.learning_rate": [0.003, 0.01, 0.03],
}
"""Around the defaults. The limits on epochs are left alone: they say how long the user can wait."""
EXAMPLE = "retrieval.dim=32,64"


def parse_tries(options: Sequence[str]) -> dict[str, list[str]]:
    """
    >>> parse_tries(["retrieval.dim = [32, 64]"])
    {'retrieval.dim': ['32', '64']}
    """
    tries: dict[str, list[str]] = {}
    for option in options:
        key, _, values = (part.strip() for part in option.partition("="))
        if key in tries:
            raise InputError(f"--try names {quoted(key)} twice. List its values, as in {EXAMPLE}.")
        tries[key] = [value.strip() for value in values.strip("[]").split(",") if value.strip()]
    return tries


def checked_space(tries: Mapping[str, Iterable[Any]]) -> Space:
    """In the order of the settings, so that trials which can share the most follow each other."""
    space = {key: _checked_values(str(key), values) for key, values in tries.items()}
    return {key: space[key] for key in setting_fields() if key in space}


def with_settings(config: Config, settings: Settings) -> Config:
    nested = config.model_dump()
    for key, value in settings.items():
        group, _, name = key.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    return Config(**nested)


def settings_of(config: Config, keys: Iterable[str]) -> Settings:
    values = flat_settings(config)
    return {key: values[key] for key in keys}


def _checked_values(key: str, given: Iterable[Any]) -> list[Any]:
    if key.partition(".")[0] in Config.model_fields.keys() - GROUPS:
        raise InputError(
            f"{quoted(key)} cannot be tried: all trials share one reading of the data and one "
            "validation, so only retrieval.* and ranker.* can. For any other setting, train a run "
            "with each value and use `recsys compare`."
        )
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not values or any(value is None for value in values):
        raise InputError(f"{quoted(key)} needs a list of values to try, as in {EXAMPLE}.")
    configs = [with_settings(Config(), {key: value}) for value in values]
    if key not in setting_fields():
        raise InputError(f"{quoted(key)} is not one setting. Name one, as in {EXAMPLE}.")
    return sorted({flat_settings(config)[key] for config in configs})
