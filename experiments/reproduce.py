"""Set each source's published numbers and claims beside jaxlearn's, and draw its figures.

    python experiments/reproduce.py [SOURCE ...] [--out FOLDER]

Writes README.md and the figures to experiments/report. Exits with 1 if something that should be
reproduced is not, or if a counterexample no longer holds. With JAXLEARN_DATA set to the folder of
data sets, it also fits those.
"""

import importlib
import sys
from pathlib import Path

import click
import matplotlib
from findings import Finding
from matplotlib import pyplot

SOURCES = "vives amador_weill herding copeland networks evans_honkapohja ewa".split()
PREFACE = """# The literature, reproduced

`python experiments/reproduce.py` computes every value under "Ours" and writes this page. Claims are
paraphrased, and most are checked at one or a few points, which is evidence and not proof. Beside a
claim that is not reproduced, "Ours" is the counterexample. Several such claims hold under a further
condition, and a few are the natural reading of a source more than its words.
"""


def row(found: Finding) -> str:
    verdict = {True: "reproduced", False: "**not reproduced**", None: "not run"}[found.reproduced]
    verdict += " (UNEXPECTED)" * found.is_a_surprise()
    return f"| {found.claim} | {found.published} | {found.ours} | {verdict} |"


def section(source: str, out: Path) -> tuple[str, list[Finding]]:
    script = importlib.import_module(source)
    found = list(script.findings())
    lines = [f"## {source.replace('_', '-').title().replace('Ewa', 'EWA')}", "", script.__doc__, ""]
    lines += ["| Claim | Published | Ours | Verdict |", "|---|---|---|---|", *map(row, found), ""]
    for name, axes in script.figures().items():
        axes.figure.savefig(out / f"{source}-{name}.png", dpi=100)
        pyplot.close(axes.figure)
        lines.append(f"![{name}]({source}-{name}.png)")
    return "\n".join(lines) + "\n", found


@click.command(help=__doc__)
@click.argument("sources", nargs=-1, type=click.Choice(SOURCES))
@click.option("--out", type=click.Path(file_okay=False, path_type=Path))
def main(sources: tuple[str, ...], out: Path | None) -> None:
    if sources and not out:
        raise click.UsageError("Give --out for a partial report, so that the whole one is kept.")
    out = out or Path(__file__).parent / "report"
    out.mkdir(parents=True, exist_ok=True)
    matplotlib.use("agg")
    pages, surprises = [PREFACE], []
    for source in sources or SOURCES:
        page, found = section(source, out)
        pages.append(page)
        surprises += filter(Finding.is_a_surprise, found)
        counts = [sum(x.reproduced is verdict for x in found) for verdict in (True, False, None)]
        click.echo("{:18}{:3} reproduced, {} not, {} not run".format(source, *counts))
    (out / "README.md").write_text("\n".join(pages), "utf-8")
    for found in surprises:
        click.echo(row(found), err=True)
    sys.exit(bool(surprises))


if __name__ == "__main__":
    main()
