import sys
import types

import pytest

from tilewright.driver.eager import tracing


@pytest.fixture
def traces(monkeypatch):
    """Grows at each trace."""
    seen, real = [], tracing.traced
    monkeypatch.setattr(tracing, "traced", lambda *given: seen.append(0) or real(*given))
    monkeypatch.setenv("GAIN", "2")
    monkeypatch.setitem(sys.modules, "settings", types.ModuleType("settings"))
    sys.modules["settings"].gain = 2.0
    return seen
