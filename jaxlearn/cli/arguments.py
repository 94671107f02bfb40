"""Parameters as they are typed: `x=1`, `x=1,2,5`, `x=1,0;0,1` and `x=first:last:count`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.errors import InputError, whole_number

_MAX_POINTS = 10**8


def parse(words: Sequence[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for word in words:
        name, equals, text = (part.strip() for part in word.partition("="))
        if not (name and equals and text):
            raise InputError(f"Write a parameter as name=value, with no spaces, not {word!r}.")
        if name in values:
            raise InputError(f"{name} is given twice.")
        if ":" in text:
            values[name] = _range(name, text)
        elif ";" in text:
            values[name] = [[_value(x) for x in row.split(",")] for row in text.split(";") if row]
        elif "," in text:
            values[name] = [_value(item) for item in text.split(",")]
        else:
            values[name] = _value(text)
    return values


def _value(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return None if text.lower() == "none" else text


def _range(name: str, text: str) -> np.ndarray:
    parts = [_value(part) for part in text.split(":")]
    if len(parts) != 3 or not all(isinstance(x, float) and np.isfinite(x) for x in parts):
        raise InputError(f"Write a range as {name}=first:last:count, not {name}={text}.")
    return np.linspace(
        parts[0], parts[1], whole_number(f"The count in {name}", parts[2], most=_MAX_POINTS)
    )
