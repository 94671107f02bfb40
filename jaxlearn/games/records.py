"""The rows of a laboratory's table: picking some, numbering their keys, and functions of them."""

import contextlib
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..core import tabular
from ..core.errors import InputError
from ..core.tabular import column, fold, refuse, shown

_MAX_LISTED = 8


def listed(names: Any) -> list:
    """One name or several, as a list."""
    if names is None:
        return []
    return list(names) if np.iterable(names) and not isinstance(names, str) else [names]


def require(**keys: Any) -> None:
    for argument, names in keys.items():
        if not listed(names):
            raise InputError(f"{argument} must name a column.")


def require_single(**columns: Any) -> None:
    for argument, name in columns.items():
        if listed(name) not in ([], [name]):
            raise InputError(f"{argument} must name one column, not {name!r}.")


def selected(data: Any, names: Sequence[Any], where: Any) -> pd.DataFrame:
    """The rows that `where` asks for, from a table that has all the named columns."""
    if not (where is None or callable(where) or isinstance(where, Mapping)):
        raise InputError(
            f"where must be a dict or a function of the row, not a {type(where).__name__}."
        )
    wanted = where if isinstance(where, Mapping) else {}
    names = [name for key in (*names, list(wanted)) for name in listed(key)]
    table = tabular.read_table(data, names)
    for name in names:
        column(table, name)
    if table.empty:
        raise InputError(f"{table.attrs.get('source', 'The table')} has no rows.")
    for name, values in wanted.items():
        table = table[_among(column(table, name), listed(values))]
    if callable(where):
        answers, index = for_each_row(table, where, "where", bool)
        table = table[np.take(answers, index)]
    if table.empty:
        raise InputError("No row is left by where.")
    return table


def spelt_like(cells: pd.Series, label: Any) -> str:
    """A typed label, folded to compare with a column's: among numbers, `.50` is 0.5."""
    if cells.dtype.kind in "iuf" and isinstance(label, str):
        with contextlib.suppress(ValueError):
            return fold(float(label))
    return fold(label)


def _among(cells: pd.Series, values: list) -> np.ndarray:
    codes, labels = pd.factorize(cells)
    folded, chosen = np.array([fold(x) for x in labels], object), np.zeros(len(labels) + 1, bool)
    for value in values:
        found = folded == spelt_like(cells, value)
        if not found.any():
            raise InputError(f"No row is left with {cells.name} = {value}; it is {some(labels)}.")
        chosen[:-1] |= found
    return chosen[codes]


def answered(table: pd.DataFrame, choice: Any) -> pd.DataFrame:
    return table[kept(table, column(table, choice).isna().to_numpy(), "choice")]


def kept(table: pd.DataFrame, skipped: np.ndarray, lack: str) -> np.ndarray:
    """The rows that are not `skipped`, with a warning that counts those that are."""
    if skipped.all():
        raise InputError(f"No row has a {lack}.")
    if skipped.any():
        warnings.warn(
            f"Not scored, for lack of a {lack}: {skipped.sum():,} of {len(table):,} rows, starting "
            f"with {tabular.place(table, int(skipped.argmax()))}.",
            stacklevel=3 + (lack == "choice"),
        )
    return ~skipped


def check_payoffs(table: pd.DataFrame, name: Any, paid: np.ndarray, choice: Any) -> None:
    """Refuse a payoff that is not the game's, beyond rounding to two or more decimal places."""
    recorded = tabular.numbers(table, name)
    places = next((n for n in range(7) if np.allclose(recorded.round(n), recorded, 0, 1e-9)), 7)
    tolerance = 1e-6 * abs(paid).max() + (0.5 * 10.0**-places if places >= 2 else 0)
    refuse(
        table,
        abs(recorded - paid) > tolerance,
        lambda i: (
            f"{describe(table, name, i)} contradicts the game, which pays {paid[i]:.10g} for "
            f"{describe(table, choice, i)} against what the others chose."
        ),
    )


def key(table: pd.DataFrame, names: Any) -> np.ndarray:
    """A number from 0 for each combination of these columns, in their sorted order."""
    return combined(np.zeros(len(table), int), *(ranks(table, name) for name in listed(names)))


def combined(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    for codes in others:
        first = renumbered(first * (codes.max() + 1) + codes)
    return first


def renumbered(values: Any) -> np.ndarray:
    """Numbers from 0 with no gaps, in the same order."""
    return pd.factorize(values, sort=True)[0]


def ranks(table: pd.DataFrame, name: Any) -> np.ndarray:
    """Letter case is ignored, and numbers within text sort as numbers: s2 comes before S10."""
    cells = column(table, name)
    refuse(table, cells.isna().to_numpy(), lambda _: f"{cells.name} is empty.")
    if cells.dtype.kind in "iufbmM":
        return renumbered(cells)
    codes, labels = pd.factorize(cells)
    parts = [re.split(r"(\d+)", fold(label)) for label in labels]
    padded = ["".join(x.zfill(20) if i % 2 else x for i, x in enumerate(p)) for p in parts]
    spelt = [f"{x} {''.join(p)}" for x, p in zip(padded, parts, strict=True)]  # 01 is not 1
    return renumbered(np.array(spelt, object))[codes]


def first_rows(codes: np.ndarray) -> np.ndarray:
    """The position of the first row with each code."""
    first = np.full(codes.max() + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    return first


def describe(table: pd.DataFrame, names: Any, position: int) -> str:
    """A row's key, such as `session 'A', id 3`."""
    columns = (column(table, name) for name in listed(names))
    return ", ".join(f"{cells.name} {shown(cells.iat[position])}" for cells in columns)


def labels(table: pd.DataFrame, names: Any, codes: np.ndarray) -> list[str] | None:
    """A label for each code of a key, such as `A/3`; None if slashes make two alike."""
    columns = (column(table, name).iloc[first_rows(codes)].tolist() for name in listed(names))
    words = ([x if isinstance(x, str) else fold(x) for x in cells] for cells in columns)
    joined = list(map("/".join, zip(*words, strict=True)))
    return joined if len(set(joined)) == len(joined) else None


def some(labels: Any) -> str:
    words = [shown(x) for x in labels[: _MAX_LISTED + 1]]
    return ", ".join(
        words if len(labels) <= _MAX_LISTED else [*words[:3], "...", shown(labels[-1])]
    )


class Row(Mapping):
    """A row as a user's function sees it: `row["r"]` or `row.r`. It notes the columns read."""

    def __init__(self, table: pd.DataFrame, read: dict[Any, tuple], position: int) -> None:
        self._table, self._read, self._position = table, read, position

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, list):
            return pd.Series({x: self[x] for x in name})
        if name not in self._read:
            self._read[name] = _values(column(self._table, name))
        codes, values = self._read[name]
        return values[codes[self._position]]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self and hasattr(pd.Series, name):
            return getattr(self[list(self)], name)
        return self[name]

    def get(self, name: Any, default: Any = None) -> Any:
        return self[name] if name in self else default

    def __contains__(self, name: object) -> bool:
        return fold(name) in map(fold, self._table.columns)

    def __iter__(self) -> Iterator:
        return iter(self._table.columns)

    def __len__(self) -> int:
        return self._table.shape[1]


def _values(cells: pd.Series) -> tuple[np.ndarray, list]:
    """Codes and what they stand for. A label in several spellings takes its commonest."""
    keys = cells
    if cells.dtype == object:
        keys = cells.map(lambda x: x if isinstance(x, Hashable) else f"\0{id(x)}")
    codes = pd.factorize(keys, use_na_sentinel=False)[0]
    values = cells.iloc[first_rows(codes)].tolist()
    usual: dict[str, str] = {}
    for code in np.argsort(-np.bincount(codes), kind="stable"):
        if isinstance(label := values[code], str):
            values[code] = usual.setdefault(fold(label), label)
    return codes, values


def for_each_row(
    table: pd.DataFrame, function: Callable, name: str, convert: Callable
) -> tuple[list, np.ndarray]:
    """A function's answers, and each row's index among them.

    Rows that agree in every column that the function reads get one call between them.
    """
    read: dict[Any, tuple] = {}
    while True:
        known, answers = len(read), []
        index = combined(np.zeros(len(table), int), *(codes for codes, _ in read.values()))
        for position in first_rows(index):
            try:
                answers.append(convert(function(Row(table, read, position))))
            except Exception as error:
                cause = error if isinstance(error, InputError) else repr(error)
                place = tabular.place(table, position)
                raise InputError(f"In {place}, the function for {name} failed: {cause}") from error
            if len(read) > known:
                break
        else:
            return answers, index
