"""Check and time GPU kernels beside PyTorch (cuBLAS, cuDNN) and torch.compile.

With TILEWRIGHT_CUDA_EMULATOR=1 it checks them at small sizes, and times nothing.
"""

from __future__ import annotations

import argparse
import importlib.util
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import tilewright as tw

if TYPE_CHECKING:
    from .rows import Row

# After this, torch.compile is left out, which keeps the whole run under five minutes.
_COMPILING_SECONDS = 180
_COPIED_ELEMENTS = 1 << 26
_NEEDED = ("numpy", "llvmlite", "islpy", "sympy", "ml_dtypes", "platformdirs")


def what_is_missing() -> list[str]:
    if absent := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        return [f"the packages {', '.join(absent)}, in {sys.executable}"]
    missing, device = [], tw.cuda(0)
    try:
        device.require()
    except tw.Error as error:
        missing.append(f"a GPU: {str(error).splitlines()[0]}")
    if importlib.util.find_spec("torch") is None:
        missing.append("PyTorch: pip install torch")
    elif missing or not device.is_emulator:
        import torch

        if not torch.cuda.is_available():
            missing.append(f"a PyTorch that finds a GPU: version {torch.__version__} does not")
    return missing


def check_on_emulator(rows: Sequence[Row]) -> bool:
    from .measure import prepare

    print("This is the CUDA emulator: the kernels are checked at small sizes, and none is timed.")
    is_right = True
    for row in rows:
        error = prepare(row, "cuda", "cpu", is_small=True).error
        is_right &= error <= 1
        print(f"{row.name}: {'right' if error <= 1 else 'WRONG'}", flush=True)
    return is_right


def _compiled(row: Row, inputs: Sequence[Any], notes: list[str]) -> dict[str, Any]:
    import torch

    call = partial(torch.compile(lambda *arrays: row.theirs(*arrays), dynamic=False), *inputs)
    try:
        torch.compiler.reset()  # or it would give up on a function that it has compiled so often
        call()
    except Exception as error:  # it needs Triton and a C compiler
        notes.append(f"torch.compile failed on {row.name}: {str(error).strip().splitlines()[0]}")
        return {}
    return {"torch.compile": call}


def time_on_gpu(rows: Sequence[Row], device: str = "cuda", is_small: bool = False) -> bool:
    import torch

    from tilewright.runtime.device_limits import resolve_target

    from . import measure, report

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    started, target, is_right = time.monotonic(), resolve_target("cuda"), True
    notes: list[str] = []
    source, copy = (
        torch.ones(1 if is_small else _COPIED_ELEMENTS, device=device) for _ in range(2)
    )
    copy_rate = (
        2 * copy.nbytes / measure.time_in_turn({"copy": partial(copy.copy_, source)})["copy"]
    )
    print(f"{tw.cuda(0).device_name}, `{target}`, PyTorch {torch.__version__}, no tf32.")
    print(f"A copy reads and writes {copy_rate / 1e9:.0f} GB/s. The goals are for an H100.\n")
    print(report.HEADING)
    for row in rows:
        prepared = measure.prepare(row, target, device, is_small)
        if prepared.error > 1:
            is_right = False
            notes.append(f"{row.name} is WRONG, by {prepared.error:.3g} times the tolerance.")
            continue
        calls = {"Tilewright": prepared.ours, "PyTorch": partial(row.theirs, *prepared.inputs)}
        if time.monotonic() - started < _COMPILING_SECONDS:
            calls |= _compiled(row, prepared.inputs, notes)
        else:
            notes.append(f"There was no time left for torch.compile on {row.name}.")
        print(report.line(row, measure.time_in_turn(calls), prepared.bytes, copy_rate), flush=True)
    print("", *notes, sep="\n")
    return is_right


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", default="", help="run the rows whose names hold this text")
    only = parser.parse_args(arguments).only
    if missing := what_is_missing():
        print("Nothing was timed. This machine lacks:", *missing, sep="\n- ", file=sys.stderr)
        print("To check the kernels with no GPU, set TILEWRIGHT_CUDA_EMULATOR=1.", file=sys.stderr)
        return 1
    from .rows import ROWS

    if not (rows := [row for row in ROWS if only in row.name]):
        parser.error(f"no row is named {only!r}; there are {', '.join(x.name for x in ROWS)}")
    return 0 if (check_on_emulator if tw.cuda(0).is_emulator else time_on_gpu)(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
