"""The driver path, through the real cuda-bindings and a mock of the driver library."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support.driver_scenarios import SCENARIOS


def python(*arguments, **environment):
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "TILEWRIGHT_CUDA_EMULATOR": "0"}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    pytest.importorskip("cuda.bindings")
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the mock driver needs Linux and a C compiler")
    return json.loads(python("-m", "support.driver_scenarios", tmp_path_factory.mktemp("driver")))


def test_scenarios(outcomes):
    assert list(outcomes) == list(SCENARIOS)
    assert not any(outcomes.values()), "\n".join(filter(None, outcomes.values()))


@pytest.mark.parametrize("setup", ["", "sys.modules['cuda.bindings'] = None"])
def test_without_a_gpu_nothing_falls_back_to_the_emulator(setup):
    script = f"""
import sys
import tilewright as tw
assert not [name for name in sys.modules if name.startswith("cuda.")]
{setup}
assert not tw.cuda(0).exist
try:
    tw.nd.empty(1, device=tw.cuda(0))
except tw.TargetError as error:
    print(error)
"""
    printed = python("-c", script, CUDA_VISIBLE_DEVICES="")
    assert "cuda(0) does not exist" in printed and "TILEWRIGHT_CUDA_EMULATOR=1" in printed
    assert not setup or "pip install cuda-bindings" in printed
