"""The errors that jaxlearn raises, and the checks on arguments that every entry point shares."""

import difflib
import operator
from collections.abc import Iterable
from typing import Any

import psutil


class JaxlearnError(Exception):
    """A problem that jaxlearn recognised; the message names the cause."""


class InputError(JaxlearnError, ValueError):
    """A bad parameter, argument or file."""


class UnknownNameError(InputError, TypeError):
    """A name that does not exist. Also a `TypeError`, as for any unexpected keyword."""

    def __init__(self, kind: str, name: object, known: Iterable[str]) -> None:
        spellings = {option.lower(): option for option in known}
        near = difflib.get_close_matches(str(name).lower(), spellings, n=1)
        hint = f" Did you mean {spellings[near[0]]!r}?" if near else ""
        super().__init__(
            f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(spellings.values())}."
        )
        self._parts = kind, name, list(spellings.values())

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), self._parts


class LimitError(InputError):
    """A request that is too large to run."""


class ConvergenceError(JaxlearnError, RuntimeError):
    """A solver could not certify its answer."""


def whole_number(name: str, value: Any, least: int = 1, most: int = 2**62) -> int:
    """`value` as an int. A float such as 1e6 is accepted when it is whole."""
    try:
        number = int(value) if isinstance(value, float) else operator.index(value)
        if number == value and least <= number <= most and not isinstance(value, bool):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def require_memory(size: float, job: str, alternative: str) -> None:
    """Refuse at once a job that needs more bytes than the machine has."""
    total = psutil.virtual_memory().total
    if size > total:
        raise LimitError(
            f"{job} needs about {size / 2**30:,.1f} GiB, and this machine has "
            f"{total / 2**30:.1f} GiB. {alternative}"
        )
