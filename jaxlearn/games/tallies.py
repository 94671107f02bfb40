"""`Counts` from a table whose rows are single decisions, or groups' totals."""

from typing import Any

import numpy as np

from ..core.errors import InputError, LimitError
from ..core.tabular import numbers, refuse
from .counts import Counts
from .decisions import Decisions
from .design import is_symmetric
from .records import combined, first_rows, listed

MAX_ROWS = 100_000
_ROUNDING = 0.005  # of each share, as in a table of whole percentages


def of_choices(rows: Decisions, chosen: np.ndarray, clusters: np.ndarray) -> Counts:
    """One row of counts for each cluster and game."""
    cell = combined(clusters, rows.game)
    first = first_rows(cell)
    _limit(len(first))
    pooled = [is_symmetric(game) for game in rows.games]
    population = np.where(np.take(pooled, rows.game), 0, rows.role)
    populations = max(1 if one else x.n_players for x, one in zip(rows.games, pooled, strict=True))
    tally = np.zeros((len(first), populations, max(max(game.shape) for game in rows.games)))
    np.add.at(tally, (cell, population, chosen), 1)

    def trimmed(counts: np.ndarray, number: int) -> Any:
        shape = rows.games[number].shape
        return (
            counts[0, : shape[0]]
            if pooled[number]
            else [counts[i, :n] for i, n in enumerate(shape)]
        )

    index = rows.game[first]
    return Counts([rows.games[i] for i in index], list(map(trimmed, tally, index)), clusters[first])


def of_columns(
    rows: Decisions, names: Any, total: Any, as_shares: bool, clusters: np.ndarray
) -> Counts:
    table, shape = rows.table, rows.games[0].shape
    _limit(len(table))
    differs = np.take([game.shape != shape for game in rows.games], rows.game)
    refuse(table, differs, lambda _: "the game has another shape than the first row's.")
    symmetric, entries = all(map(is_symmetric, rows.games)), listed(names)
    if symmetric and all(listed(x) == [x] for x in entries):
        entries = [entries]
    if len(entries) != len(shape) and not (symmetric and len(entries) == 1):
        raise InputError(f"List the columns for each of {len(shape)} players, not {len(entries)}.")
    counts = [
        _one_player(table, listed(x), n, total, as_shares)
        for x, n in zip(entries, shape, strict=False)
    ]
    by_row = counts[0] if len(counts) < len(shape) else list(zip(*counts, strict=True))
    return Counts([rows.games[i] for i in rows.game], by_row, clusters)


def _one_player(table: Any, names: list, actions: int, total: Any, as_shares: bool) -> np.ndarray:
    """`[row, action]`. With a total, a last action that has no column takes the remainder."""
    if not names or len(names) not in (actions, actions - (total is not None)):
        raise InputError(
            f"A player with {actions} actions needs {actions} columns, or {actions - 1} and total, "
            f"not {names}."
        )
    values = np.stack([numbers(table, name) for name in names], 1)
    refuse(table, values.min(1) < 0, lambda i: f"{names[values[i].argmin()]} is negative.")
    if total is None:
        return values
    size = numbers(table, total)
    refuse(table, size < 0, lambda _: f"{total} is negative.")
    whole = np.ones(len(table)) if as_shares else size
    rest, slack = whole - values.sum(1), _ROUNDING * len(names) if as_shares else 1e-9 * size
    complete = len(names) == actions
    refuse(
        table,
        (abs(rest) if complete else -rest) > slack,
        lambda i: (
            f"{' + '.join(map(str, names))} is {values[i].sum():g}, but should be "
            f"{'' if complete else 'at most '}{whole[i]:g}."
        ),
    )
    values = values if complete else np.column_stack([values, rest.clip(0)])
    return values * size[:, None] if as_shares else values


def _limit(rows: int) -> None:
    if rows > MAX_ROWS:
        raise LimitError(
            f"That makes {rows:,} rows of counts, and the limit is {MAX_ROWS:,}. Pool decisions by "
            "giving cluster, such as the session."
        )
