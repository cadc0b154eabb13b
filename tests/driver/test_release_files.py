"""Tuning records and saved kernels that commit 8bd5255 wrote still apply and load."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support import release_kernels
from tilewright.driver.tuned.records import target_name
from tilewright.runtime.machine import host_machine

FOLDER = Path(__file__).parents[1] / "fixtures/release_8bd5255"
RECORDS = [
    pytest.param(path.stem, record, id=f"{path.stem}, {record['target']}")
    for path in sorted(FOLDER.glob("*.jsonl"))
    for record in map(json.loads, path.read_text().splitlines())
]
on_x86 = pytest.mark.skipif(not host_machine().triple.startswith("x86_64"), reason="needs x86-64")


@pytest.fixture(autouse=True)
def emulator(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "1")


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("name, record", RECORDS)
def test_a_record_applies(name, record, tmp_path):
    inputs, result, in_numpy = getattr(release_kernels, name)()
    arrays = release_kernels.arrays_for(inputs)
    constants = {inputs.pop(): arrays[-1]} if "convolution" in name else {}
    if record["target"].startswith("cuda"):
        target = "cuda -arch=sm_80"
    else:
        # The computation's key and the trace stay as written; only the machine becomes this one.
        target = "llvm"
        record = record | {
            "target": target_name(tw.Target(target)),
            "threads": tw.get_num_threads(),
        }
    log = tmp_path / "log.jsonl"
    log.write_text(json.dumps(record) + "\n")
    winograd = any(step[0] == "winograd" for step in record["trace"])
    with warnings.catch_warnings(action="error"):
        kernel = tw.compile(
            inputs, result, target, constants=constants, records=log, winograd=winograd
        )
    assert kernel.schedule.trace() == record["trace"]
    assert_close(kernel(*arrays[: len(inputs)]), in_numpy(*arrays))


@on_x86
@pytest.mark.parametrize("name", ["matmul", "softmax", "stencils", "small_softmax"])
def test_a_saved_kernel_runs(name):
    inputs, _, in_numpy = getattr(release_kernels, name)()
    arrays = release_kernels.arrays_for(inputs)
    wanted = in_numpy(*arrays)
    got = np.full_like(wanted, np.nan)
    tw.runtime.load_module(FOLDER / f"{name}.tar")(*arrays, got)
    assert_close(got, wanted)
