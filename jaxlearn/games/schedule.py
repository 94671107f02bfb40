"""When each row of a laboratory's table happened, and who met whom."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ..core import tabular
from ..core.errors import InputError
from ..core.tabular import column, fold, place, refuse, shown
from .decisions import Decisions
from .design import MISSING, linked
from .records import combined, describe, first_rows, key, listed, ranks, renumbered

_SLACK = 1.25  # the padding that is accepted so that a column is one period for everyone


def clock(
    table: pd.DataFrame, subject: Any, who: np.ndarray, period: Any, restart: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's moment, numbered in order, and its supergame."""
    supergame = key(table, restart)
    spell = combined(who, supergame)
    time = combined(np.zeros_like(who), *(_in_order(table, x, spell) for x in listed(period)))
    if combined(who, time).max() + 1 < len(table):  # periods count afresh in each supergame
        time = combined(supergame, time)
    cell = combined(who, time)
    first = first_rows(cell)[cell]

    def duplicate(i: int) -> str:
        names = dict.fromkeys([*listed(subject), *listed(restart), *listed(period)])
        return (
            f"{describe(table, names, i)} is a duplicate of {place(table, first[i])}. If ids or "
            "periods repeat, add the session's column to subject, or the supergame's to restart."
        )

    refuse(table, first != np.arange(len(table)), duplicate)
    if len(listed(restart)) == 1:
        _refuse_flags(column(table, listed(restart)[0]), who, first_rows(cell))
    return time, supergame


def _in_order(table: pd.DataFrame, name: Any, spell: np.ndarray) -> np.ndarray:
    """Ranks of a column that tells the time, refusing labels whose order would be a guess."""
    cells, order = column(table, name), ranks(table, name)
    if cells.dtype.kind in "iufbmM" or combined(spell, order).max() == spell.max():
        return order
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.ordered:
        return cells.cat.codes.to_numpy(int)
    labels = cells.iloc[first_rows(order)]
    forms = [re.sub(r"\d{4}-\d\d-\d\d[\d: t]*|\d+", "#", fold(x), count=1) for x in labels]
    if len(set(forms)) == 1:  # such as "round 2" and "round 10"
        return order
    if pd.to_numeric(labels, errors="coerce").notna().any():
        return renumbered(tabular.numbers(table, name))
    odd = next(x for x, form in zip(labels, forms, strict=True) if form != forms[0])
    raise InputError(
        f"{cells.name} does not say whether {shown(labels.iat[0])} comes before {shown(odd)}. Use "
        "a column of numbers for period or, if learning starts afresh in each, give it as restart."
    )


def _refuse_flags(cells: pd.Series, who: np.ndarray, order: np.ndarray) -> None:
    """A column that is 1 only at each start would be read as twice as many supergames."""
    codes, labels = pd.factorize(cells)
    if len(labels) != 2 or set(map(fold, labels)) != {"0", "1"}:
        return
    one, same = (np.array([fold(x) == "1" for x in labels])[codes][order], np.diff(who[order]) == 0)
    if (one[:-1] & ~one[1:] & same & ~np.append(False, one[:-2] & same[:-1])).any():
        raise InputError(
            f"{cells.name} seems to flag first rounds, but restart must name the supergame that "
            "each row belongs to. A running sum of the flags for each subject does."
        )


def period_numbers(table: pd.DataFrame, period: Any, restart: Any) -> np.ndarray | None:
    """The file's own numbers for the periods, where one column counts them."""
    counters = [x for x in listed(period) if fold(x) not in map(fold, listed(restart))]
    if not counters or (len(counters) > 1 and restart is None):
        return None
    cells = column(table, counters[-1])
    return cells.to_numpy(float) if cells.dtype.kind in "iuf" else None


def meetings(
    rows: Decisions, time: np.ndarray, subject: Any, period: Any, group: Any, partner: Any
) -> tuple[np.ndarray, np.ndarray, Callable[[int], str]]:
    """A number for each row's meeting, whether the meeting lacks a player, and how to say so."""
    table, players = rows.table, rows.players
    meeting = combined(
        _pairs(table, subject, partner) if group is None else key(table, group), time
    )
    size, first = np.bincount(meeting)[meeting], first_rows(meeting)[meeting]

    def count(i: int) -> str:
        names = [
            *([*listed(subject), partner] if group is None else listed(group)),
            *listed(period),
        ]
        return (
            f"the group with {describe(table, dict.fromkeys(names), i)} has {size[i]} "
            f"row{'s' * int(size[i] > 1)} with a choice, but the game has {players[i]} players"
        )

    def crowded(i: int) -> str:
        members = np.flatnonzero(meeting == meeting[i])
        return (
            f"{count(i)}. The last is {place(table, members[-1])}. If group labels repeat across "
            "sessions, add the session's column to group."
        )

    def clash(bad: np.ndarray, other: np.ndarray, cause: str) -> None:
        refuse(table, bad, lambda i: f"{cause} {place(table, other[i])}, in the same group.")

    refuse(table, size > players, crowded)
    clash(rows.game != rows.game[first], first, "the game differs from that of")
    if rows.has_roles:
        seat = combined(meeting, rows.role)
        taken = first_rows(seat)[seat]
        clash(taken != np.arange(len(table)), taken, "the role is the same as in")
    return meeting, size < players, count


def _pairs(table: pd.DataFrame, subject: Any, partner: Any) -> np.ndarray:
    """A label for each pair, where `partner` holds the last of the other's `subject` columns."""
    *session, own = listed(subject)
    both = pd.concat([column(table, x) for x in (own, partner)]).to_frame(partner)
    both.attrs = table.attrs
    return combined(key(table, session), *np.sort(ranks(both, partner).reshape(2, -1), axis=0))


def clusters(table: pd.DataFrame, cluster: Any, subject: Any, who: np.ndarray) -> np.ndarray:
    """Each subject's cluster."""
    labels, first = key(table, cluster), first_rows(who)
    refuse(
        table,
        labels != labels[first][who],
        lambda i: (
            f"the subject with {describe(table, subject, i)} is in another cluster than in "
            f"{place(table, first[who[i]])}. A cluster must hold all of a subject's rows."
        ),
    )
    return labels[first]


def columns(who: np.ndarray, time: np.ndarray, *links: np.ndarray) -> np.ndarray:
    """Each row's column in the panel. Rows that share a label in `links` share a calendar.

    Sessions whose supergames differ in length would otherwise pad each other several times over.
    """
    ends = [np.stack([who, who[first_rows(labels)[labels]]]) for labels in links]
    calendar = linked(np.concatenate(ends, 1), who.max() + 1)[who] if ends else who
    moment = combined(calendar, time)
    start = np.full(calendar.max() + 1, len(who))
    np.minimum.at(start, calendar, moment)
    packed, common = moment - start[calendar], renumbered(time)
    return common if common.max() + 1 <= _SLACK * (packed.max() + 1) else packed


def restarts(supergame: np.ndarray) -> np.ndarray:
    """`[subject, period]`: True where the supergame differs from that of the last choice made."""
    subject, period = np.nonzero(supergame != MISSING)
    fresh = np.zeros(supergame.shape, bool)
    fresh[subject[1:], period[1:]] = (np.diff(supergame[subject, period]) != 0) & (
        np.diff(subject) == 0
    )
    return fresh
