"""Imports run one way, as docs/architecture.md lists them."""

import ast
import re
from importlib.util import resolve_name

import pytest
from conftest import ROOT

PACKAGE = ROOT / "occlusion_anomaly"
BASE = {"errors", "lazy_imports", "structures"}
WITHOUT_TORCH = ["postprocessing", "io", "visualization", "inference", "serving"]
ORDER = ["structures", *WITHOUT_TORCH, "data", "modeling", "evaluation", "deploy", "engine", "baselines"]
#: The modules among those that may import torch, and what else they may import from later packages.
EXCEPTIONS = {"inference/torch_backend.py": {"config", "devices", "modeling"}, "inference/distributed.py": set()}


def imported(source, package):
    """Absolute names, from import statements and from strings such as `import_module` and `lazy_names` take."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and re.search("import_module|__import__|lazy_names", ast.unparse(node.func)):
            strings = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
            yield from (resolve_name(each, package) for each in strings if isinstance(each, str))


def test_string_imports_are_seen():
    source = 'import_module("occlusion_anomaly.engine.fit"); lazy_names(__name__, {"..deploy": []})'
    assert set(imported(source, "occlusion_anomaly.io")) == {"occlusion_anomaly.engine.fit", "occlusion_anomaly.deploy"}


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_those_before_it(package):
    allowed = {*BASE, *ORDER[: ORDER.index(package) + 1], "__version__"}
    allowed |= {"config"} if ORDER.index(package) >= ORDER.index("deploy") else set()
    allowed |= set() if package in ("structures", *WITHOUT_TORCH) else {"devices"}
    for path in (PACKAGE / package).rglob("*.py"):
        extra = EXCEPTIONS.get(path.relative_to(PACKAGE).as_posix())
        for name in imported(path.read_text(), ".".join(path.parent.relative_to(ROOT).parts)):
            top, *rest = name.split(".")
            assert top != "benchmarks"
            assert top != "occlusion_anomaly" or rest[0] in allowed | (extra or set()), f"{path.name} imports {name}"
            assert top != "torch" or package not in WITHOUT_TORCH or extra is not None, f"{path.name} imports torch"


def test_every_package_is_listed_and_none_is_crowded():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(ORDER)
    for path in PACKAGE.rglob("__init__.py"):
        assert len(list(path.parent.glob("*.py"))) <= 14, path.parent
