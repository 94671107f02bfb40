"""From a laboratory's table to the data that `fit` takes. pandas is imported on first use."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import InputError, require_memory
from .counts import Counts
from .design import MISSING, is_symmetric
from .panel import Panel

if TYPE_CHECKING:
    import pandas as pd


def read_table(
    path: Any, *, sheet: str | None = None, encoding: str = "utf-8-sig"
) -> "pd.DataFrame":
    """A text, Excel or Stata file as a DataFrame, to look at or change before `read_panel`.

    The index is each row's number in the file, which later errors quote.
    """
    from ..core import tabular

    return tabular.read_table(path, sheet=sheet, encoding=encoding)


def read_panel(
    data: Any,
    game: Any,
    *,
    subject: Any,
    period: Any,
    choice: Any,
    group: Any = None,
    other: Any = None,
    partner: Any = None,
    actions: Any = None,
    role: Any = None,
    roles: Any = None,
    restart: Any = None,
    cluster: Any = None,
    payoff: Any = None,
    where: Any = None,
    matching: str | None = None,
    skip_unmatched: bool = False,
) -> Panel:
    """A `Panel` from a DataFrame or a file with one row for each subject and period.

    `game` is a game, its payoffs, an .nfg file, or a function of the row that returns one.
    These name columns, and the keys among them may be lists of columns:

    - `subject`, `period`, `choice`: who chose, when, and what.
    - One of `group`, a key shared by those who played each other in a period; `other`, what the
      others chose, in the order of their roles; and `partner`, the other player's id.
    - `role`: which player of the game the subject was. A symmetric game needs none.
    - `restart`: the supergame. Learning starts afresh when this key changes.
    - `cluster`: by default, subjects linked by a chain of meetings form a cluster.
    - `payoff`: what the subject earned, which must be what the game pays.

    `actions` and `roles` list the file's labels in the game's order, where they are not the game's
    own. `where` picks rows, as `{"treatment": [1, 2]}` or a function of the row. A row with no
    choice is a missing period, and is counted in a warning. A row whose partner is missing is an
    error, unless `skip_unmatched` makes it a missing period too.
    """
    from ..core.tabular import refuse
    from . import records, schedule
    from .decisions import Decisions

    records.require(subject=subject, period=period, choice=choice)
    records.require_single(choice=choice, partner=partner, role=role, payoff=payoff)
    if sum(bool(records.listed(x)) for x in (group, other, partner)) != 1:
        raise InputError("Give one of group, other and partner, to say whom each subject faced.")
    keys = subject, period, choice, group, other, partner, role, restart, cluster, payoff
    table = records.answered(records.selected(data, keys, where), choice)
    own_view = other is not None and (callable(game) or payoff is not None)
    rows = Decisions(table, game, role, roles, actions, own_view)
    chosen, who = rows.actions(choice), records.key(table, subject)
    time, supergame = schedule.clock(table, subject, who, period, restart)

    meeting = others = None
    if other is None:
        meeting, unmatched, cause = schedule.meetings(rows, time, subject, period, group, partner)
    else:
        others, unmatched, cause = rows.others(other)
    if not skip_unmatched:
        advice = "To treat such rows as missing periods, set skip_unmatched."
        refuse(table, unmatched, lambda i: f"a partner is missing: {cause(i)}. {advice}")
    kept = records.kept(table, unmatched, "partner")
    table, who, time = table[kept], records.renumbered(who[kept]), time[kept]

    clusters = None if cluster is None else schedule.clusters(table, cluster, subject, who)
    links = [] if meeting is None else [records.renumbered(meeting[kept])]
    columns = schedule.columns(who, time, *links, *([] if clusters is None else [clusters[who]]))
    shape = int(who.max()) + 1, int(columns.max()) + 1
    width = max(max(x.shape) for x in rows.games)
    require_memory(
        8.0 * shape[0] * shape[1] * (3 * width + 4 * rows.players.max() + 12),
        f"A panel of {shape[0]:,} subjects and {shape[1]:,} periods",
        "Check that subject and period name the right columns, or read part with where=.",
    )

    def spread(values: np.ndarray | None) -> Any:
        """From one value for each row to `[subject, period]`."""
        if values is None:
            return None
        cells = np.full(shape + values.shape[1:], MISSING, values.dtype)
        cells[who, columns] = values[kept]
        return cells

    panel = Panel(
        spread(chosen),
        game=rows.games,
        game_index=spread(rows.game),
        roles=None if role is None and all(map(is_symmetric, rows.games)) else spread(rows.role),
        groups=spread(meeting),
        others=spread(others),
        restart=schedule.restarts(spread(supergame)),
        clusters=clusters,
        matching=matching,
        subjects=records.labels(table, subject, who),
        periods=spread(schedule.period_numbers(rows.table, period, restart)),
        actions=rows.common_labels(),
    )
    if payoff is not None:
        paid = np.asarray(panel.forgone)[who, columns, chosen[kept]]
        records.check_payoffs(table, payoff, paid, choice)
    return panel


def read_counts(
    data: Any,
    game: Any,
    *,
    choice: Any = None,
    counts: Any = None,
    shares: Any = None,
    total: Any = None,
    actions: Any = None,
    role: Any = None,
    roles: Any = None,
    cluster: Any = None,
    where: Any = None,
) -> Counts:
    """`Counts`, for models of one-shot play, from a DataFrame or a file. Give one of:

    - `choice`: each row is one decision, and the other arguments are as for `read_panel`.
    - `counts` or `shares`: each row is a group's totals. List the columns, one list for each
      player, or one in all for a symmetric game. `total` is the column with the number of choices
      by each player. Shares need it, and with it a player's last action needs no column:
      `shares=["Up", "Left"], total="N"`.

    Each row is a cluster, unless `cluster` names a key.
    """
    from . import records, tallies
    from .decisions import Decisions

    records.require_single(choice=choice, total=total, role=role)
    given = [x for x in (choice, counts, shares) if x is not None]
    if len(given) != 1:
        raise InputError("Give one of choice, counts and shares.")
    if shares is not None and total is None:
        raise InputError("shares needs total: the column with the number of choices.")
    if choice is not None and total is not None:
        raise InputError("total goes with counts or shares, not with choice.")
    if choice is None and not (actions is None and role is None and roles is None):
        raise InputError("actions, role and roles go with choice. Order the columns instead.")
    table = records.selected(data, [*records.listed(given[0]), total, role, cluster], where)
    table = table if choice is None else records.answered(table, choice)
    rows = Decisions(table, game, role, roles, actions, own_view=choice is None or callable(game))
    clusters = np.arange(len(table)) if cluster is None else records.key(table, cluster)
    if choice is not None:
        return tallies.of_choices(rows, rows.actions(choice), clusters)
    return tallies.of_columns(rows, given[0], total, shares is not None, clusters)
