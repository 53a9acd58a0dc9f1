"""Values of the user's own that a run carries, such as a training step, a seed or a model's size."""

import math
import numbers
import re
from collections.abc import Iterable, Mapping

from vlmbias.errors import InputError

Value = int | float | str
Values = dict[str, Value]

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
_WITH_UNIT = re.compile(rf"(?P<number>{_NUMBER}) ?(?P<unit>[kmbt]?)", re.IGNORECASE | re.ASCII)
_UNITS = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}
_LONGEST = 100


def read_values(given: Mapping[str, object] | Iterable[str] | str | None) -> Values:
    """From a mapping, or from texts such as `step=1000`. A text that is a number becomes one."""
    if not isinstance(given, Mapping):
        texts = [given] if isinstance(given, str) else list(given or ())
        if odd := [text for text in texts if not isinstance(text, str) or "=" not in text]:
            raise InputError(f"--value takes NAME=VALUE, such as step=1000, not {odd[0]!r}.")
        given = dict(text.split("=", 1) for text in texts)
        if len(given) < len(texts):
            raise InputError("--value gives one name twice. A run has one value under each name.")
    values = {str(name).strip(): _value(name, value) for name, value in given.items()}
    for name, value in values.items():
        if not 0 < len(name) <= _LONGEST or len(str(value)) > _LONGEST:
            raise InputError(f"A value needs a name, and each of the two may have up to {_LONGEST} characters.")
    return values


def magnitude(value: Value) -> float | None:
    """The number that it stands for, as 7e9 for `7B`. None for any other text."""
    if not isinstance(value, str):
        return value
    match = _WITH_UNIT.fullmatch(value)
    return float(match["number"]) * _UNITS[match["unit"].lower()] if match else None


def in_order(values: Iterable[Value]) -> list[Value]:
    """The different ones: the numbers by size, and then the other texts as they came."""
    return sorted(dict.fromkeys(values), key=lambda value: (magnitude(value) is None, magnitude(value) or 0))


def spelled_out(values: Mapping[str, Value]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())


def _value(name: object, value: object) -> Value:
    if isinstance(value, str | bool):
        text = str(value).strip()
        if not re.fullmatch(_NUMBER, text, re.IGNORECASE | re.ASCII) or len(text) > _LONGEST:
            return text
        if re.fullmatch(r"\d+\.\d+0", text):  # as a number, version 1.10 would be 1.1
            return text
        value = int(text) if text.lstrip("+-").isdecimal() else float(text)
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"The value {name} must be a finite number or a text, not {value!r}.")
    return int(value) if isinstance(value, numbers.Integral) else float(value)
