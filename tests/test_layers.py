"""Imports point one way: core, the engines, the families, the command line."""

import ast

import pytest
from pages import ROOT

ENGINES = {"solvers", "simulation", "estimation"}
FAMILIES = {"gaussian", "adoption", "herding", "networks", "adaptive", "games"}
ALLOWED = {"core": set()} | {name: {"core"} for name in ENGINES}
ALLOWED |= {name: {"core", *ENGINES} for name in FAMILIES}


@pytest.mark.parametrize("package", sorted(ALLOWED))
def test_a_package_imports_only_from_those_below_it(package):
    sources = (path.read_text("utf-8") for path in (ROOT / "jaxlearn" / package).glob("*.py"))
    nodes = (node for source in sources for node in ast.walk(ast.parse(source)))
    outside = (x for x in nodes if isinstance(x, ast.ImportFrom) and x.level == 2)
    used = {(x.module or x.names[0].name).partition(".")[0] for x in outside}
    assert used <= ALLOWED[package]
    assert used or package == "core"
