"""Imports run one way, as docs/architecture.md lists them."""

import ast
from importlib.util import resolve_name

import pytest
from conftest import ROOT

BASE = {"errors", "lazy", "structures"}
MAY_IMPORT = {
    "structures": set(),
    "io": set(),
    "judging": {"io"},
    "inspection": {"io", "judging"},
    "reporting": {"io", "inspection"},
    "data": {"io"},
    "modeling": {"judging"},
    "evaluation": {"io", "data"},
    "engine": {"io", "judging", "inspection", "reporting", "data", "modeling", "evaluation", "config", ""},
    "baselines": {"io", "inspection", "data", "modeling", "evaluation", "engine", "config"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_import_directions(package):
    for path in (ROOT / "occlusion_anomaly" / package).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                name = resolve_name("." * node.level + (node.module or ""), f"root.{package}") + "."
                assert name.split(".")[1] in {package, *BASE, *MAY_IMPORT[package]}, f"{path.name} imports {name}"


def test_every_package_is_listed():
    assert {path.parent.name for path in ROOT.glob("occlusion_anomaly/*/__init__.py")} == set(MAY_IMPORT)
