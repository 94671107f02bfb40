"""The files that z-Tree and oTree write, as tables with one row for each subject and round."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError, UnknownNameError

if TYPE_CHECKING:
    import pandas as pd

# Some tools turn oTree's dots into underscores.
_FIELD = re.compile(
    r"(participant|session[._]config|session|player|group|subsession)[._](.+)", re.I
)
_WIDE_FIELD = re.compile(r"(.+?)[._](\d+)[._]((?:player|group|subsession)[._].+)", re.I)
_ROUND = "subsession.round_number"


def read_ztree(
    paths: Any, table: str = "subjects", *, treatment: int | None = None
) -> "pd.DataFrame":
    """One of the tables in raw z-Tree files, which are tab-separated text named `.xls`.

    `paths` is one file or several. `treatment` is z-Tree's own count of the treatments that a
    session ran; by default all are read. The columns `session` and `treatment_number` are added,
    and a subject is `["session", "Subject"]`.
    """
    return _stacked(paths, lambda path: _ztree_blocks(path, table, treatment))


def read_otree(paths: Any, app: str | None = None) -> "pd.DataFrame":
    """oTree exports, per-app or wide, with a row for each participant and round of one `app`.

    Columns are named as in a per-app export: `participant.code`, `session.code`,
    `subsession.round_number`, `group.id_in_subsession`, `player.payoff` and so on. Demo sessions
    and rounds that were never played are kept.
    """
    return _stacked(paths, lambda path: _otree_rounds(path, app))


def _stacked(paths: Any, read: Callable[[Any], list[tuple[str, "pd.DataFrame"]]]) -> "pd.DataFrame":
    import pandas as pd

    several = hasattr(paths, "__iter__") and not isinstance(paths, str | pd.DataFrame)
    parts = [part for path in (paths if several else [paths]) for part in read(path)]
    if not parts:
        raise InputError("There is no file to read: the list of paths is empty.")
    names = dict.fromkeys(name for _, part in parts for name in part.columns)
    filled = [part.dropna(axis=1, how="all") for _, part in parts]  # empty ones have no type
    table = pd.concat(filled, keys=[source for source, _ in parts], names=["source", "row"])
    table.attrs = {}
    return table.reindex(columns=list(names))


def _ztree_blocks(path: Any, wanted: str, treatment: Any) -> list[tuple[str, "pd.DataFrame"]]:
    """A line is a session, a treatment, a table, and then either names or values."""
    import pandas as pd

    from ..core.tabular import fold, read_rows, typed

    lines, source = read_rows(path), Path(path).name
    headers: dict[tuple[str, str], tuple[str, ...]] = {}
    blocks: dict[tuple[str, ...], dict[int, list[str]]] = {}
    for row, cells in enumerate(lines, 1):
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) < 4 or not (fold(cells[1]).isdigit() and cells[2][:1].isalpha()):
            if cells and headers:
                raise InputError(f"Row {row} of {source} does not start as z-Tree's rows do.")
            continue
        at, values = (fold(cells[1]), fold(cells[2])), cells[3:]
        if values[0][:1].isalpha():  # values start with a period or a subject, which is a number
            headers[at] = tuple(values)
        elif at[1] == fold(wanted) and (treatment is None or at[0] == fold(treatment)):
            if at not in headers:
                raise InputError(f"Row {row} of {source} comes before any header of its table.")
            if len(values) != len(names := headers[at]):
                raise InputError(
                    f"Row {row} of {source} has {len(values)} values, but its table's header has "
                    f"{len(names)} names."
                )
            blocks.setdefault(names, {})[row] = [cells[0], at[0], *values]
    if not headers:
        raise InputError(
            f"{source} is not a z-Tree file: no row has a session, treatment and table."
        )
    if not (numbers := [number for number, table in headers if table == fold(wanted)]):
        raise UnknownNameError(f"table in {source}", wanted, dict.fromkeys(x for _, x in headers))
    if not blocks:
        raise InputError(
            f"{source} has no rows of {wanted} for treatment={treatment}. Its treatments with that "
            f"table are {', '.join(numbers)}."
        )
    frames = (
        pd.DataFrame.from_dict(
            rows, orient="index", columns=["session", "treatment_number", *names]
        )
        for names, rows in blocks.items()
    )
    return [(source, typed(frame)) for frame in frames]


def _otree_rounds(path: Any, app: str | None) -> list[tuple[str, "pd.DataFrame"]]:
    from ..core.tabular import fold, read_table

    table = read_table(path, ["participant.code", "participant_code"])
    source, names = table.attrs.get("source", "the table"), list(map(str, table.columns))
    if table.columns.has_duplicates:
        raise InputError(
            f"{source} has two columns {table.columns[table.columns.duplicated()][0]}."
        )
    apps: dict[str, dict[int, dict[str, str]]] = {}
    for wide in filter(None, map(_WIDE_FIELD.fullmatch, names)):
        rounds = apps.setdefault(fold(wide[1]), {})
        rounds.setdefault(int(wide[2]), {})[wide[0]] = _dotted(wide[3])
    shared = {name: _dotted(name) for name in names if not _WIDE_FIELD.fullmatch(name)}
    found = set(shared.values())
    for needed in {"participant.code", *([] if apps else [_ROUND])} - found:
        raise InputError(f"{source} is not an oTree export: it has no column {needed}.")
    if not apps:
        return [(source, table.rename(columns=shared))]
    if app is None and len(apps) > 1:
        raise InputError(f"{source} holds the apps {', '.join(apps)}. Choose one with app=.")
    if app is not None and fold(app) not in apps:
        raise UnknownNameError("app", app, apps)
    parts = []
    for number, fields in sorted(apps[fold(app) if app else next(iter(apps))].items()):
        reached = table[list(fields)].notna().any(axis=1)  # the others' sessions lack this round
        part = table.loc[reached, [*shared, *fields]].rename(columns=shared | fields)
        parts.append((f"{source}, round {number}", part.assign(**{_ROUND: number})))
    return parts


def _dotted(name: str) -> str:
    if not (field := _FIELD.fullmatch(name)):
        return name
    owner, rest = field[1].lower().replace("_", "."), field[2]
    standard = rest.lower() in ("code", "round_number")
    return f"{owner}.{rest.lower() if standard else rest}"
