"""The rules that keep the package in shape."""

import ast
import functools
import graphlib
import importlib
import tomllib
from pathlib import Path
from types import ModuleType

import tilewright as tw
from support.commands import python, succeeded
from tilewright.compat.tvm.names import ALIASES

ROOT = Path(__file__).parent.parent
# A folder imports only from those before it.
LAYERS = """ir runtime schedule te lower backends graph plan driver topi tune compat cli
api""".split()  # noqa: SIM905
HEAVY = """sympy mpmath islpy dask distributed cuda vulkan rich typer click ml_dtypes filelock torch
matplotlib pytest""".split()  # noqa: SIM905


def nodes(tree, at_run_time):
    for node in ast.iter_child_nodes(tree):
        if at_run_time and isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            node = ast.Module(node.orelse, [])
        yield node
        yield from nodes(node, at_run_time)


@functools.cache
def parsed(path):
    return ast.parse(path.read_text())


def imports(path, at_run_time=False):
    """Each (line, parts of a module's name) that a file imports, in functions too."""
    package = ["tilewright", *path.relative_to(ROOT).parent.parts]
    if package[1] == "api":
        del package[1]
    for node in nodes(parsed(path), at_run_time):
        if isinstance(node, ast.Import):
            yield from ((node, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            module = [*base, *(node.module.split(".") if node.module else [])]
            yield from ((node, [*module, alias.name]) for alias in node.names)


def test_every_folder_of_the_package_is_a_layer():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert sorted(settings["tool"]["setuptools"]["package-dir"].values()) == sorted(LAYERS)


def test_a_folder_imports_only_from_those_above_it_and_relatively():
    faults = []
    for place, folder in enumerate(LAYERS):
        for path in (ROOT / folder).rglob("*.py"):
            for node, (top, *inner) in imports(path):
                if top != "tilewright":
                    continue
                is_relative = isinstance(node, ast.ImportFrom) and node.level
                if not is_relative or not inner or inner[0] not in LAYERS[: place + 1]:
                    faults.append(f"{path.relative_to(ROOT)}:{node.lineno}: {ast.unparse(node)}")
    assert faults == []


@functools.cache
def import_graph():
    """For each module, those that it imports when it runs, in functions too."""
    paths = (path for folder in LAYERS[:-1] for path in (ROOT / folder).rglob("*.py"))
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in paths
    }
    graph = {}
    for module, path in files.items():
        names = (
            ".".join(parts[1:]) for _, parts in imports(path, True) if parts[0] == "tilewright"
        )
        graph[module] = {x if x in files else x.rpartition(".")[0] for x in names} - {module}
    return graph


def test_no_modules_import_each_other_in_a_cycle():
    graphlib.TopologicalSorter(import_graph()).prepare()  # a CycleError lists the modules


def test_the_definitions_of_operators_do_not_use_the_driver():
    graph = {x: used for x, used in import_graph().items() if x.startswith("topi")}
    assert {x for x, used in graph.items() if any(y.startswith("driver") for y in used)} == {
        "topi.immediate"
    }


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, tilewright; from tilewright import te, topi; print(*sys.modules)"
    loaded = {name.partition(".")[0] for name in succeeded(python("-c", script)).split()}
    assert "tilewright" in loaded
    assert loaded.isdisjoint(HEAVY), loaded.intersection(HEAVY)


def test_every_public_module_lists_its_names():
    aliased = (target for target in ALIASES.values() if ":" not in target)
    pending = [tw, *(importlib.import_module(f"tilewright.{target}") for target in aliased)]
    seen = set()
    while pending:
        if (module := pending.pop()) not in seen:
            seen.add(module)
            assert "__all__" in vars(module), module.__name__
            values = [getattr(module, name) for name in module.__all__]
            pending += [value for value in values if isinstance(value, ModuleType)]
    assert {tw.te, tw.tir, tw.topi.nn, tw.nd} <= seen
