"""Networks from edge lists and adjacency tables, in text or Excel files or in DataFrames."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import InputError
from .network import Network
from .network import normalise as normalised

if TYPE_CHECKING:
    import pandas

_USUAL_NAMES = (("from", "to"), ("source", "target"), ("src", "dst"), ("ego", "alter"))


def read_edges(
    source: Any,
    *,
    directed: bool = False,
    columns: Sequence[Any] | None = None,
    header: bool | None = None,
    agents: Iterable[Hashable] = (),
    normalise: bool = False,
    self_weight: Any = None,
) -> Network:
    """Read rows that each hold two agents and, optionally, a weight. Agents are sorted by label.

    A tie runs both ways and counts once however often it is listed; if `directed`, the first agent
    listens to the second. Without weights, all ties and each agent herself count equally. Weights
    must sum to 1 for each agent, unless `normalise` or `self_weight` is given; see `normalise`.
    `columns` names the two or three columns to use; usual names, such as source, target and
    weight, are found in any order. `header` says whether the first row holds names, where that is
    not plain. `agents` adds those who have no ties.
    """
    import pandas
    from scipy.sparse import csr_array

    from ..core import tabular

    table = _edge_table(source, columns, header)
    names, ends = list(table.columns), table.iloc[:, :2]
    tabular.refuse(table, ends.isna().any(axis=1).to_numpy(), lambda _: "an agent is missing.")
    weighted = len(names) == 3
    weights = tabular.numbers(table, names[2]) if weighted else np.ones(len(table))
    tabular.refuse(table, weights < 0, lambda i: f"the weight is negative: {weights[i]:g}.")

    found = [pandas.factorize(cells) for _, cells in ends.items()]
    labels, (*places, _) = _numbered(*(distinct.tolist() for _, distinct in found), list(agents))
    first, second = (place[codes] for place, (codes, _) in zip(places, found, strict=True))
    if not directed:
        first, second = np.minimum(first, second), np.maximum(first, second)
    _, once, tie = np.unique(first * len(labels) + second, return_index=True, return_inverse=True)
    tabular.refuse(
        table,
        weights != weights[once][tie],
        lambda i: (
            f"the tie has the weight {weights[i]:g}, and in {tabular.place(table, once[tie[i]])} "
            f"it has {weights[once[tie[i]]]:g}."
            + " If its two directions differ, pass directed=True."
            * (not directed)
        ),
    )
    matrix = csr_array((weights[once], (first[once], second[once])), shape=(len(labels),) * 2)
    matrix = matrix if directed else matrix.maximum(matrix.T)
    return _network(matrix, labels, normalise or not weighted, self_weight)


def read_adjacency(source: Any, *, normalise: bool = False, self_weight: Any = None) -> Network:
    """Read a square table in which row i holds the weights that agent i gives.

    Labels may stand in the first row, the first column or both. A table of zeros and ones is taken
    for ties, which count equally with each agent herself. Other weights must sum to 1 in each row,
    unless `normalise` or `self_weight` is given; see `normalise`.
    """
    import pandas

    from ..core import tabular

    if isinstance(source, pandas.DataFrame):
        matrix, labels, values = source, None, source.to_numpy()
    else:
        cells, labels = _square(tabular.read_table(source, header=False), source)
        cells = tabular.typed(cells) if labels and len(cells.dropna()) == len(cells) else cells
        cells = cells.set_axis([f"entry {j + 1}" for j in range(len(cells))], axis=1)
        cells.attrs["source"] = source
        matrix = values = np.stack([tabular.numbers(cells, name) for name in cells.columns], 1)
    ties = np.isin(values, (0, 1)).all() and (values.sum(1) != 1).any()
    return _network(matrix, labels, normalise or bool(ties), self_weight)


def _network(matrix: Any, labels: Any, normalise: bool, self_weight: Any) -> Network:
    if normalise or self_weight is not None:
        return normalised(matrix, self_weight, agents=labels)
    try:
        return Network(matrix, agents=labels)
    except InputError as error:
        advice = "networks.normalise(influence)"
        raise InputError(str(error).replace(advice, "normalise=True")) from None


def _edge_table(source: Any, columns: Any, header: bool | None) -> "pandas.DataFrame":
    import pandas

    from ..core import tabular

    if columns is not None and (isinstance(columns, str) or len(columns) not in (2, 3)):
        raise InputError(f"columns names the two agents and any weight, so not {columns!r}.")
    names = [name for name in columns or () if isinstance(name, str)]
    if header or names or isinstance(source, pandas.DataFrame):
        table = tabular.read_table(source, names)
    else:
        table = tabular.read_table(source, header=False)
        if header is None and _starts_with_names(table):
            table = tabular.read_table(source, table.iloc[0].dropna())
        elif columns is None:
            table = table.rename(columns={2: "the weight"})
    if (columns := columns or _usual_columns(table.columns)) is not None:
        chosen = pandas.concat([tabular.column(table, name) for name in columns], axis=1)
        chosen.attrs = table.attrs
        table = chosen
    if table.shape[1] not in (2, 3) or table.empty:
        raise InputError(
            f"An edge list has rows of two agents and any weight, and this has {len(table):,} "
            f"rows of {table.shape[1]} columns. Choose among them with columns=, or for a square "
            "table use read_adjacency."
        )
    if "weight" in map(tabular.fold, table.columns[:2]):
        raise InputError("An edge list has two agents before any weight. Name them with columns=.")
    return table


def _usual_columns(names: Iterable) -> list[str] | None:
    """The columns of the two agents and any weight, if they have the usual names."""
    from ..core import tabular

    folded = list(map(tabular.fold, names))
    for pair in _USUAL_NAMES:
        if set(pair) <= set(folded):
            others = [name for name in folded if name not in pair]
            return [*pair, *(["weight"] if "weight" in others else others)]
    return None


def _starts_with_names(table: "pandas.DataFrame") -> bool:
    """Words above numbers are names, and so are the usual ones. Agents tend to appear again."""
    import pandas

    from ..core import tabular

    def is_number(cells: "pandas.Series") -> np.ndarray:
        text = cells.astype(str).str.replace(",", ".")
        return pandas.to_numeric(text, "coerce").notna().to_numpy()

    top, first = table.head(200), table.iloc[0]
    if _usual_columns(first):
        return True
    if len(top) < 2 or is_number(first).any():
        return False
    if any(is_number(cells.iloc[1:]).all() for _, cells in top.items()):
        return True
    later = map(tabular.fold, pandas.unique(table.iloc[1:].to_numpy().ravel()))
    if set(map(tabular.fold, first)).isdisjoint(later):
        raise InputError(
            f"In {tabular.place(table, 0)}, the words could name the columns or two agents. "
            "Pass header=True or header=False."
        )
    return False


def _square(table: "pandas.DataFrame", name: Any) -> tuple["pandas.DataFrame", list | None]:
    """The cells without any labels, and the labels."""
    from ..core import tabular

    rows, columns = table.shape
    across, down = (list(map(tabular.fold, x)) for x in (table.iloc[0], table.iloc[:, 0]))
    if rows == columns + 1 and _are_labels(table.iloc[0]):
        return table.iloc[1:], _labels(table.iloc[0])
    if columns == rows + 1 and _are_labels(table.iloc[:, 0]):
        return table.iloc[:, 1:], _labels(table.iloc[:, 0])
    if rows != columns:
        raise InputError(
            f"An adjacency table is square, and {name} has {rows:,} rows of {columns:,} cells. "
            "For a list of ties use read_edges."
        )
    corner = table.iat[0, 0]
    if rows == 1 or not (table.iloc[:1, :1].isna().all(axis=None) or _is_word(corner)):
        return table, None
    if len(set(down[1:])) < rows - 1 or set(across[1:]) != set(down[1:]):
        raise InputError(
            f"The first row and column of {name} must name the same agents, once each."
        )
    place = {label: j for j, label in enumerate(across[1:], 1)}
    return table.iloc[1:, [place[label] for label in down[1:]]], _labels(table.iloc[1:, 0])


def _are_labels(cells: "pandas.Series") -> bool:
    """Whether they could not be weights instead, in a table that lacks a row or a column."""
    words = [cell for cell in cells if _is_word(cell)]
    return cells.notna().all() and cells.is_unique and (bool(words) or len(cells) > 2)


def _is_word(cell: Any) -> bool:
    return isinstance(cell, str) and any(map(str.isalpha, cell))


def _labels(cells: Iterable) -> list:
    labels, (places,) = _numbered(list(cells))
    return [labels[i] for i in places]


def _numbered(*lists: list) -> tuple[list, list[np.ndarray]]:
    """Sorted labels, and each item's place among them. `7`, `7.0` and `"7"` are one label."""
    from ..core import tabular

    def label(cell: Any) -> Any:
        if type(cell) is int:
            return cell
        text = tabular.fold(cell)
        if text.removeprefix("-").isdecimal() and str(int(text)) == text:
            return int(text)
        return cell

    cleaned = [list(map(label, items)) for items in lists]
    distinct = dict.fromkeys(x for items in cleaned for x in items)
    labels = sorted(distinct, key=lambda x: (0, x) if isinstance(x, int | float) else (1, str(x)))
    spelling: dict[str, str] = {}
    for word in (x for x in labels if isinstance(x, str)):
        if (other := spelling.setdefault(tabular.fold(word), word)) != word:
            raise InputError(
                f"The labels {other!r} and {word!r} differ only in case or spacing. Spell an "
                "agent in one way, or give two agents clearly different labels."
            )
    place = {x: i for i, x in enumerate(labels)}
    return labels, [np.array([place[x] for x in items], np.int64) for items in cleaned]
