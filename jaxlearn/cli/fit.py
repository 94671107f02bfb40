"""The options of `jaxlearn fit`. The work is in `fitting`, so that help does not import JAX."""

from typing import Any

import click


def _columns(name: str, about: str) -> Any:
    return click.option(name, metavar="COLUMNS", help=about)


def _column(name: str, about: str) -> Any:
    return click.option(name, metavar="COLUMN", help=about)


@click.command("fit")
@click.argument("file")
@click.argument("parameters", nargs=-1)
@click.option("--game", required=True, metavar="GAME", help="An .nfg file, payoffs or a name.")
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME",
    help='Such as qre, fictitious-play or "ewa delta=0". Repeat it to compare.  [default: ewa]',
)
@_columns("--subject", "Who chose. Separate several columns by commas.")
@_columns("--period", "When.")
@_column("--choice", "What was chosen.")
@_columns("--group", "Who played each other.")
@_columns("--other", "Or what the others chose.")
@_column("--partner", "Or the other player's id.")
@click.option("--actions", metavar="LABELS", help='In the game\'s order: in,out or "U,D|L,R".')
@_column("--role", "Which player the subject was, in an asymmetric game.")
@click.option("--roles", metavar="LABELS", help="That column's labels, in the game's order.")
@_columns("--restart", "The supergame; learning starts afresh in each.")
@_columns("--cluster", "By default, the subjects linked by meetings.")
@_column("--payoff", "Earnings, to check against the game.")
@_columns("--shares", "For a file of totals, in place of --choice.")
@_column("--total", "The number of choices behind those shares.")
@click.option("--where", multiple=True, metavar="COLUMN=VALUES", help="Read only these rows.")
@click.option("--skip-unmatched", is_flag=True, help="Do not score a row that has no partner.")
@click.option("--ztree", type=int, metavar="TREATMENT", help="Read a raw z-Tree file.")
@click.option("--otree", metavar="APP", help="Read an oTree export.")
@click.option("--free", metavar="NAMES", help="What to estimate; by default the usual set.")
@click.option("--starts", type=int, metavar="N", help="How many starts the search makes.")
@click.option("--errors", default="clustered", show_default=True, help="Or classical.")
@click.option("--seed", type=int, metavar="N", default=0, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, by model.")
@click.option("--out", metavar="FILE", help="Save the table (.tex or .csv), or one fit (.nc).")
@click.option("--plot", metavar="FILE", help="Draw actual and predicted play (.png, .pdf or .svg).")
def command(**arguments: Any) -> None:
    """Estimate models of play from a laboratory's file.

    \b
      jaxlearn fit lab.csv --game "3,1;2,2" --actions in,out --subject session,id \\
          --period round --choice choice --group session,pair --model ewa --model qre kappa=0

    name=value fixes a parameter in every model that has it. With no --subject and --period the
    rows are one-shot decisions, which suit qre and cognitive-hierarchy.

    \b
    GAME is one of:
      hunt.nfg                    a Gambit file
      "3,1;2,2"                   a symmetric game, row by row
      "9,0;0,1|0,1;1,0"           the row player's payoffs, then the column player's
      "r,12;50,25"                with a payoff taken from the column r
      "minimum-effort players=7"  or median-effort, or beauty-contest
    """
    from . import fitting

    fitting.run(**arguments)
