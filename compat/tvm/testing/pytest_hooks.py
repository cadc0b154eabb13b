"""A pytest plugin for TVM's tests: `import tvm` works, and `target` and `dev` are provided."""

from __future__ import annotations

from typing import Any

import pytest

from ....runtime.device import Device, device
from ..importing import install
from .targets import default_cases

__all__ = ["dev", "pytest_configure", "pytest_generate_tests", "pytest_load_initial_conftests"]


def pytest_load_initial_conftests() -> None:
    install()


def pytest_configure() -> None:
    """For a plugin that a conftest.py names, the hook above has already passed."""
    install()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run a test that asks for `target` on each enabled one, unless it gives its own."""
    given = {
        name.strip()
        for mark in metafunc.definition.iter_markers("parametrize")
        for names in mark.args[:1] or [mark.kwargs["argnames"]]
        for name in (names.split(",") if isinstance(names, str) else names)
    }
    is_fixture = "target" in metafunc.definition._fixtureinfo.name2fixturedefs
    if "target" in metafunc.fixturenames and "target" not in given and not is_fixture:
        metafunc.parametrize(["target"], default_cases(metafunc.function, with_device=False))


@pytest.fixture
def dev(target: Any) -> Device:
    return device(target)
