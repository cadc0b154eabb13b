"""No module uses a name that starts with an underscore, unless it defines that name itself."""

import ast
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Members of NamedTuple, enum, os, sys, llvmlite and pytest.
FOREIGN = """_asdict _fields _replace _value_ _exit _getframe _dispose _lock _fixtureinfo""".split()  # noqa: SIM905
# State of the classes that users hold, which is hidden from them but not from these modules.
FRIENDS = {
    "driver/arrays.py": {"_data", "_dtype"},
    "ir/requirements.py": {"_parts"},
    "ir/stated.py": {"_initialize"},
    "runtime/device_array.py": {"_data"},
    "runtime/device_module.py": {"_imports"},
    "runtime/loading.py": {"_code"},
    "runtime/module_format.py": {"_imports"},
    "runtime/packed.py": {"_data"},
    "runtime/serialize.py": {"_source"},
}


def is_own(attribute):
    return ast.unparse(attribute.value) in ("self", "cls", "super()")


def borrowed_names(tree):
    defined, used, imported = set(), set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.ImportFrom):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            if not is_own(node):
                used.add(node.attr)
            elif isinstance(node.ctx, ast.Store):
                defined.add(node.attr)
    names = (used - defined) | imported
    return {name for name in names if name.startswith("_") and not name.startswith("__")}


def test_no_module_reaches_into_the_private_members_of_another():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    found = {}
    for folder in settings["tool"]["setuptools"]["package-dir"].values():
        for path in (ROOT / folder).rglob("*.py"):
            if names := borrowed_names(ast.parse(path.read_text())).difference(FOREIGN):
                found[path.relative_to(ROOT).as_posix()] = names
    assert found == FRIENDS


def test_lowering_sees_only_the_frozen_form_of_a_schedule():
    mutable = ("schedule.schedule", "schedule.stage", "schedule.stage_state")
    for path in (ROOT / "lower").rglob("*.py"):
        imports = (
            x for x in ast.walk(ast.parse(path.read_text())) if isinstance(x, ast.ImportFrom)
        )
        assert not [x.module for x in imports if x.module in mutable], path
