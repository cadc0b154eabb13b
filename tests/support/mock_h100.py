"""A pytest plugin under which `cuda` is the mock driver, and that reports an H100.

`pytest -p support.mock_h100 tests/gpu` finds the tests that would fail on one.
"""

import tempfile

import pytest

from support.mock_driver import H100, MockDriver

with tempfile.TemporaryDirectory() as folder:
    DRIVER = MockDriver(folder, [H100], total_bytes=2**32)


@pytest.fixture(autouse=True)
def driver_is_used_correctly():
    yield
    DRIVER.cuCtxSynchronize()
    mistakes, DRIVER.mistakes = DRIVER.mistakes, []
    assert not mistakes
