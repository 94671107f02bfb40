"""`table`: fits side by side, for a terminal, a notebook, a paper or a spreadsheet."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import storage
from ..core.errors import InputError, whole_number
from ..core.tables import Table
from .results import Fit

if TYPE_CHECKING:
    import pandas

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after a line break these would be its options
    | dict.fromkeys("\n\r", " ")
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_TOTALS = {
    "Log likelihood": ("log_likelihood", ".2f"),
    "AIC": ("aic", ".2f"),
    "BIC": ("bic", ".2f"),
    "Observations": ("n_obs", ",.10g"),
    "Clusters": ("n_clusters", ","),
}


@dataclasses.dataclass(frozen=True, repr=False)
class FitTable:
    """A column for each fit. It prints, renders in a notebook, and exports LaTeX and CSV."""

    fits: Mapping[str, Fit]
    digits: int

    def to_pandas(self) -> "pandas.DataFrame":
        """The numbers, unrounded: a row for each estimate, standard error and total."""
        import pandas

        columns = {
            name: {
                key: x
                for label, estimate, stderr in fit.rows()
                for key, x in ((label, estimate), (f"{label} stderr", stderr))
            }
            | {field: getattr(fit, field) for field, _ in _TOTALS.values()}
            | {"converged": fit.converged}
            for name, fit in self.fits.items()
        }
        index = [x for label in self._labels() for x in (label, f"{label} stderr")]
        index += [*(field for field, _ in _TOTALS.values()), "converged"]
        return pandas.DataFrame(columns, pandas.Index(index, name="parameter"), dtype=float)

    def to_csv(self) -> str:
        safe = storage.as_spreadsheet_text
        return self.to_pandas().rename(index=safe, columns=safe).to_csv(lineterminator="\n")

    def to_latex(self) -> str:
        """A `tabular` that needs no package."""

        def line(cells: Sequence[str], numbers: bool) -> str:
            words = [cell.translate(_LATEX) for cell in cells]
            signed = [x.replace("-", "$-$") if numbers else x for x in words[1:]]
            return " & ".join([words[0], *signed]) + r" \\"

        columns, rule = len(self.fits), r"\hline"
        body = [[line(row, True) for row in rows] for rows in (self._estimates(), self._totals())]
        notes = (
            rf"\multicolumn{{{columns + 1}}}{{l}}{{\footnotesize {note.translate(_LATEX)}}} \\"
            for note in self._notes()
        )
        lines = [
            rf"\begin{{tabular}}{{l{'c' * columns}}}",
            *(rule, line(["", *self.fits], False), rule, *body[0], rule, *body[1], rule),
            *notes,
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"

    def save(self, path: str | os.PathLike) -> None:
        """Write a `.tex` or a `.csv` file, all or nothing."""
        with storage.replacing(path, (".tex", ".csv")) as draft:
            draft.write_text(self.to_latex() if draft.suffix == ".tex" else self.to_csv(), "utf-8")

    def __repr__(self) -> str:
        return "\n".join([str(self._table()), "", *self._notes()])

    def _repr_html_(self) -> str:
        return self._table().html(" ".join(self._notes()))

    def _table(self) -> Table:
        return Table(["", *self.fits], self._estimates() + self._totals())

    def _labels(self) -> list[str]:
        return list(dict.fromkeys(label for fit in self.fits.values() for label in fit.labels))

    def _estimates(self) -> list[list[str]]:
        cells = [
            {
                label: (self._number(estimate), f"({self._error(fit, label, stderr)})")
                for label, estimate, stderr in fit.rows()
            }
            for fit in self.fits.values()
        ]
        return [
            [label * (1 - line), *(column.get(label, ("", ""))[line] for column in cells)]
            for label in self._labels()
            for line in (0, 1)
        ]

    def _totals(self) -> list[list[str]]:
        return [
            [title, *(format(getattr(fit, field), style) for fit in self.fits.values())]
            for title, (field, style) in _TOTALS.items()
        ]

    def _number(self, value: float) -> str:
        """Fixed decimals, unless they would hide a small number such as a sensitivity."""
        small = 0 < abs(value) < 10.0 ** (1 - self.digits)
        return f"{value:#.2g}" if small else f"{value:.{self.digits}f}"

    def _error(self, fit: Fit, label: str, stderr: float) -> str:
        if np.isfinite(stderr):
            return self._number(stderr)
        return "bound" if label in fit.active_bounds else "n.a."

    def _notes(self) -> list[str]:
        kinds = {fit.errors for fit in self.fits.values()}
        notes = [f"{' or '.join(sorted(kinds)).capitalize()} standard errors in parentheses."]
        for name, fit in self.fits.items():
            own = [f"{fit.errors.capitalize()} standard errors."] * (len(kinds) > 1)
            own += [fit.message] * (not fit.converged) + fit.cautions
            notes += [f"{name}: {note}" for note in own]
        return notes


def table(fits: Mapping[Any, Fit] | Sequence[Fit] | Fit, *, digits: int = 3) -> FitTable:
    """Set fits side by side. A dict's keys head the columns; otherwise the models' names do."""
    listed = list(
        fits.values()
        if isinstance(fits, Mapping)
        else fits
        if isinstance(fits, Sequence)
        else [fits]
    )
    if not (listed and all(isinstance(fit, Fit) for fit in listed)):
        raise InputError("table takes results of jl.fit, in a list or a dict.")
    names = (
        [str(x) for x in fits]
        if isinstance(fits, Mapping)
        else [type(x.model).__name__ for x in listed]
    )
    if len(set(names)) < len(names):
        names = [f"({i + 1}) {name}" for i, name in enumerate(names)]
    return FitTable(dict(zip(names, listed, strict=True)), whole_number("digits", digits, 1, 15))
