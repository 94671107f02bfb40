"""What each command does. Nothing here knows a particular model."""

import inspect
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import click
import numpy as np

from .. import catalogue
from ..core import plotting, storage
from ..core.errors import ConvergenceError, InputError, UnknownNameError
from ..core.model import Model, declaration_of, parameter_table, parameters
from ..core.results import Result
from ..core.tables import Table
from ..simulation import paths, run
from ..solvers import sweeps
from ..solvers.comparison import Comparison
from .arguments import parse

_FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
_ROWS_WHEN_SAVED = 20


def models(model: str | None, as_json: bool) -> None:
    every = catalogue.models()
    chosen = {name: cls for name, cls in every.items() if not model or cls is catalogue.find(model)}
    docs = {name: inspect.getdoc(cls) or "" for name, cls in chosen.items()}
    if as_json:
        tables = {name: parameter_table(cls()) for name, cls in chosen.items()}
        _print_json(
            {
                name: [dict(zip(x.header, row, strict=True)) for row in x.rows]
                for name, x in tables.items()
            }
        )
    elif model:
        name, cls = next(iter(chosen.items()))
        click.echo(f"{docs[name]}\n\n{parameter_table(cls())}")
    else:
        rows = [
            (name, doc.partition("\n")[0], " ".join(x for x, _, _ in parameters(chosen[name]())))
            for name, doc in docs.items()
        ]
        click.echo(
            "\n".join(f"{name}\n  {about}\n  parameters: {names}" for name, about, names in rows)
        )


def solve(
    model: str,
    parameters: Sequence[str],
    regime: str | None,
    periods: Any,
    times: str | None,
    as_json: bool,
    out: str | None,
    plot: str | None,
) -> None:
    built = _prepare(model, out, plot).replace(**parse(parameters))
    names = [_regime(built, regime)] if regime else _regimes(built)
    solutions = {name: _solve(built, name, periods, times) for name in names}
    compared = {"market", "planner"} <= solutions.keys()
    result = (
        Comparison(solutions["market"], solutions["planner"]) if compared else solutions[names[0]]
    )
    others = [solutions[name] for name in names[1:] if name != "planner"]
    if as_json:
        fields = {name: _fields(x) for name, x in solutions.items()}
        loss = {"relative_loss": result.relative_loss} if compared else {}
        _print_json(storage.to_json(built) | fields | loss)
    else:
        click.echo(result)
        for solution in others:
            click.echo("\n\n".join([f"\n{solution.heading()}", *map(str, solution.tables())]))
    _write(out, result.save, plot, result.plot)


def simulate(
    model: str,
    parameters: Sequence[str],
    regime: str,
    times: str | None,
    record: str | None,
    keep_paths: bool,
    as_json: bool,
    out: str | None,
    plot: str | None,
    **options: Any,
) -> None:
    built = _prepare(model, out, plot).replace(**parse(parameters))
    names = None if record is None else [name.strip() for name in record.split(",")]
    simulator = paths.simulate if keep_paths else run.monte_carlo
    result = simulator(_solve(built, _regime(built, regime), None, times), record=names, **options)
    if as_json:
        _print_json(storage.to_json(built) | _fields(result))
    else:
        click.echo(result)
    _write(out, result.save, plot, result.plot)


def sweep(
    model: str, parameters: Sequence[str], as_json: bool, out: str | None, plot: str | None
) -> None:
    default, values = _prepare(model, out, plot), parse(parameters)
    fixed = {
        name: x for name, x in values.items() if np.ndim(x) <= declaration_of(default, name).ndim
    }
    grid = {name: x for name, x in values.items() if name not in fixed}
    if not grid:
        raise InputError("Give a parameter several values: name=1,2,5 or name=first:last:count.")
    if plot and len(grid) > 2:
        raise InputError(f"--plot can show one or two swept parameters, not {len(grid)}.")
    built = default.replace(**fixed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        data: Any = sweeps.sweep(_welfare, built, **grid)
    if data.attrs["failed"] == np.prod(list(data.sizes.values())):
        _welfare(built.replace(**{name: x[0] for name, x in grid.items()}))  # raises the cause
        raise ConvergenceError("Every point of the sweep failed.")
    for warning in caught:
        click.echo(f"jaxlearn: {warning.message}", err=True)

    if as_json:
        arrays = {name: data[name].values for name in (*grid, *data.keys())}
        _print_json(storage.to_json(built) | {"failed": data.attrs["failed"]} | arrays)
    else:
        table = storage.to_frame(data).reset_index()
        shown = table.head(_ROWS_WHEN_SAVED) if out else table
        click.echo(Table(list(table), list(shown.itertuples(index=False))))
        if len(shown) < len(table):
            click.echo(f"... and {len(table) - len(shown):,} more rows in {out}")
    _write(
        out,
        lambda path: storage.save(data, path),
        plot,
        lambda: plotting.draw_grid(next(iter(data.values()))),
    )


def _prepare(model: str, out: str | None, plot: str | None) -> Model:
    """The default model, once it is clear that the files can be written."""
    for path, suffixes in ((out, storage.SUFFIXES), (plot, _FIGURE_SUFFIXES)):
        if path is not None:
            storage.destination(path, suffixes)
    return catalogue.find(model)()


def _regimes(model: Model) -> list[str]:
    """The regimes that are solved unless others are asked for."""
    return [name for name in ("market", "second_best", "planner") if hasattr(model, name)]


def _regime(model: Model, name: str) -> str:
    """A regime from its name as typed; a model may have further planners."""
    others = (x for x in dir(model) if x.endswith("_planner") and not x.startswith("_"))
    known = [*_regimes(model), *others]
    if (spelt := name.lower().replace("-", "_")) not in known:
        raise UnknownNameError("regime", name, known)
    return spelt


def _solve(model: Model, regime: str, periods: Any, times: str | None) -> Any:
    given = {"periods": periods, "times": times and parse([f"times={times}"])["times"]}
    options = {name: value for name, value in given.items() if value is not None}
    for name in options.keys() - inspect.signature(getattr(type(model), regime)).parameters:
        raise InputError(f"--{name} does not apply to {type(model).__name__}.")
    return getattr(model, regime)(**options)


def _welfare(model: Model) -> dict[str, Any]:
    solutions = {name: getattr(model, name)() for name in _regimes(model)}
    welfare = {f"{name}_welfare": x.welfare for name, x in solutions.items()}
    if "planner" not in solutions:
        return welfare
    return {
        "relative_loss": Comparison(solutions["market"], solutions["planner"]).relative_loss
    } | welfare


def _fields(result: Result) -> dict[str, Any]:
    arrays = {name: x.values for name, x in result.variables().items()}
    return result.settings() | result.coordinates() | arrays


def _print_json(fields: dict[str, Any]) -> None:
    click.echo(json.dumps(storage.to_json(fields), allow_nan=False))


def _write(out: str | None, save: Callable, plot: str | None, draw: Callable) -> None:
    if out:
        save(out)
        click.echo(f"Wrote {out}", err=True)
    if plot:
        import matplotlib

        matplotlib.use("agg")
        with storage.replacing(plot, _FIGURE_SUFFIXES) as draft:
            draw().figure.savefig(draft, dpi=200)
        click.echo(f"Wrote {plot}", err=True)
