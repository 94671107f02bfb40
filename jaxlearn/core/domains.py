"""The sets that a parameter may lie in."""

import abc
import dataclasses
import math
import re
from typing import Any, ClassVar, Self

import numpy as np

from .errors import InputError, whole_number


class Domain(abc.ABC):
    """A set of values, which prints as it should read in an error message."""

    static: ClassVar[bool] = True
    """Whether a value is part of the compiled program rather than an array passed to it."""

    @abc.abstractmethod
    def contains(self, value: Any) -> Any:
        """Whether `value` is in the set; element by element for arrays."""

    def convert(self, value: Any) -> Any:
        """The stored form of `value`. What cannot be converted is left for `contains` to refuse."""
        return value


@dataclasses.dataclass(frozen=True)
class Interval(Domain):
    """Real numbers between two ends. `jl.parameter` also takes the notation `"[0, 1)"`."""

    lower: float = -math.inf
    upper: float = math.inf
    includes_lower: bool = False
    includes_upper: bool = False
    static: ClassVar[bool] = False

    @classmethod
    def parse(cls, text: str) -> Self:
        number = r"\s*([-+]?(?:inf|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))\s*"
        match = re.fullmatch(rf"([(\[]){number},{number}([)\]])", text.strip())
        if not match or float(match[2]) >= float(match[3]):
            raise InputError(f"{text!r} is not an interval such as '(0, inf)' or '[0, 1]'.")
        return cls(float(match[2]), float(match[3]), match[1] == "[", match[4] == "]")

    def contains(self, value: Any) -> Any:
        above = value >= self.lower if self.includes_lower else value > self.lower
        below = value <= self.upper if self.includes_upper else value < self.upper
        return above & below

    def __str__(self) -> str:
        left, right = "(["[self.includes_lower], ")]"[self.includes_upper]
        return f"{left}{self.lower:g}, {self.upper:g}{right}"


@dataclasses.dataclass(frozen=True)
class Integers(Domain):
    """Whole numbers from `least`. With `infinite`, also `None` or `inf`, stored as `None`."""

    least: int = 0
    infinite: bool = False

    def convert(self, value: Any) -> Any:
        if self.infinite and isinstance(value, float) and value == math.inf:
            return None
        try:
            return whole_number("", value, self.least)
        except InputError:
            return value

    def contains(self, value: Any) -> bool:
        return self.infinite if value is None else type(value) is int and value >= self.least

    def __str__(self) -> str:
        return f"{{{self.least}, {self.least + 1}, ...{', inf' * self.infinite}}}"


@dataclasses.dataclass(frozen=True)
class OneOf(Domain):
    """One of a few names, as in `OneOf(("demand", "cost"))`."""

    options: tuple[str, ...]

    def contains(self, value: Any) -> bool:
        return np.isscalar(value) and value in self.options

    def __str__(self) -> str:
        return f"{{{', '.join(self.options)}}}"
