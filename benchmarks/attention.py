"""topi.nn.attention beside PyTorch's: `python -m benchmarks.attention [--write]`."""

from __future__ import annotations

import sys

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

import tilewright as tw
from tilewright import te, topi

from .timing import prepare_process, time_in_turn
from .workloads.report import publish

HEADS, DEPTH, LENGTHS = 12, 64, (128, 197, 512, 1000, 4096)


def compare(length, causal, threads):
    tw.set_num_threads(threads)
    torch.set_num_threads(threads)
    shape = (1, HEADS, length, DEPTH)
    inputs = [te.placeholder(shape, name=name) for name in "QKV"]
    kernel = tw.compile(inputs, topi.nn.attention(*inputs, causal=causal))
    arrays = list(np.random.default_rng(0).standard_normal((3, *shape), "float32"))
    tensors, out = [torch.from_numpy(each) for each in arrays], np.empty(shape, "float32")
    wanted = scaled_dot_product_attention(*(x[:, :2].double() for x in tensors), is_causal=causal)
    np.testing.assert_allclose(kernel(*arrays, out=out)[:, :2], wanted, atol=1e-5)
    contenders = {
        "ours": lambda: kernel(*arrays, out=out),
        "torch": lambda: scaled_dot_product_attention(*tensors, is_causal=causal),
    }
    ours, theirs = time_in_turn(contenders, 7 if length < 2000 else 3, threads).values()
    return f"{ours.seconds * 1e3:.3g} | {theirs.seconds / ours.seconds:.2f}x"


def main():
    prepare_process()
    lines = [
        "| Length | Causal | 1 thread: ms | of PyTorch | 2 threads: ms | of PyTorch |",
        "|--:|---|--:|--:|--:|--:|",
    ]
    for length in LENGTHS:
        for causal in (False, True):
            figures = " | ".join(compare(length, causal, threads) for threads in (1, 2))
            lines.append(f"| {length} | {'yes' if causal else 'no'} | {figures} |")
    publish("attention", "\n".join(lines), "--write" in sys.argv)


if __name__ == "__main__":
    main()
