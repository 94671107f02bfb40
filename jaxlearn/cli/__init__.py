"""The `jaxlearn` command. JAX is imported only once a command runs, so that help is instant."""

import sys
from collections.abc import Callable
from typing import Any

import click

from ..core.errors import ConvergenceError, JaxlearnError
from . import fit


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jaxlearn")
def jaxlearn() -> None:
    """Economic models of learning. Give parameters as name=value:

    \b
      jaxlearn solve vives tau_u=5 discount=0.95 --plot team.png
      jaxlearn simulate vives --regime planner --paths 1e6
      jaxlearn sweep vives tau_u=0.5:20:40 discount=0.9,0.95 --out loss.nc
    """


def _model_command(function: Callable) -> click.Command:
    for decorate in (
        click.option("--plot", metavar="FILE", help="Draw a figure (.png, .pdf or .svg)."),
        click.option("--out", metavar="FILE", help="Save the result (.nc or .csv)."),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
        click.argument("parameters", nargs=-1),
        click.argument("model"),
    ):
        function = decorate(function)
    return jaxlearn.command()(function)


_times = click.option(
    "--times", metavar="LIST", help="Dates in continuous time: 0,1,5 or 0:50:101."
)


_checkpoint = click.option(
    "--checkpoint", metavar="FILE", help="Keep progress here; the same command carries on."
)


def _count(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text)


@jaxlearn.command()
@click.argument("model", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def models(**arguments: Any) -> None:
    """List the models, or one model's parameters."""
    from . import commands

    commands.models(**arguments)


@_model_command
@click.option("--regime", help="Solve only this one, such as planner or pareto_planner.")
@click.option("--periods", type=_count, metavar="N", help="How many dates to report.")
@_times
def solve(**arguments: Any) -> None:
    """Solve a model: its market and planner, or its equilibrium and stability."""
    from . import commands

    commands.solve(**arguments)


@_model_command
@click.option("--regime", help="Such as planner. By default, the market.")
@click.option("--paths", type=_count, metavar="N", default="10000", show_default=True)
@click.option("--periods", type=_count, metavar="N", help="Length of each path.")
@_times
@click.option("--seed", type=_count, metavar="N", default="0", show_default=True)
@click.option("--record", metavar="NAMES", help="Outputs to record, separated by commas.")
@click.option("--dtype", default="float64", show_default=True, help="Or float32.")
@click.option("--every", type=_count, metavar="N", default="1", help="Keep one period in N.")
@click.option("--quantiles", metavar="LEVELS", help="Such as 0.05,0.5,0.95.")
@click.option("--first-path", type=_count, metavar="N", default="0", help="For a job array.")
@_checkpoint
@click.option("--keep-paths", is_flag=True, help="Keep every path, not only their statistics.")
def simulate(**arguments: Any) -> None:
    """Simulate random histories and report their means and spreads."""
    from . import commands

    commands.simulate(**arguments)


@_model_command
@_checkpoint
def sweep(**arguments: Any) -> None:
    """Compute welfare, or other main outputs, over a grid of parameter values.

    Write the values as name=1,2,5 or name=first:last:count.
    """
    from . import commands

    commands.sweep(**arguments)


jaxlearn.add_command(fit.command)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 2 for bad input, 1 for a solve that failed, and 130 on Ctrl-C."""
    try:
        jaxlearn.main(arguments, "jaxlearn", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.Abort:
        _exit("Interrupted.", 130)
    except click.ClickException as error:
        _exit(error.format_message(), 2)
    except MemoryError as error:
        _exit(f"There is not enough memory. {error}", 2)
    except (JaxlearnError, OSError) as error:
        _exit(str(error), 1 if isinstance(error, ConvergenceError) else 2)


def _exit(message: str, status: int) -> None:
    click.echo(f"jaxlearn: {' '.join(message.split())}", err=True)
    sys.exit(status)
