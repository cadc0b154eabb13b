"""Keeps AVX-512's masked loads as instructions of their own.

LLVM 22 folds a masked load into an instruction that has the same mask. A later pass may take the
two apart again, and then makes a plain load, which faults on lanes that are past the end of an
array. The fold is also wrong if the instruction moves values between lanes. A fence on the loaded
value prevents it, and emits no code. This runs after the optimiser, because the loop vectorizer
makes masked loads too.
"""

from __future__ import annotations

import re
from typing import Any

import llvmlite.binding as llvm

from ..llvm.native import inline_always

_MASKED_LOAD = re.compile(r"llvm\.masked\.load\.v(\d+)(?:i|f|bf)(\d+)\.p0")


def _shuffle(element: str, lanes: int, value: str, count: int) -> str:
    picks = ", ".join(f"i32 {min(lane, lanes)}" for lane in range(count))
    source = f"<{lanes} x {element}>"
    return f"shufflevector {source} {value}, {source} poison, <{count} x i32> <{picks}>"


def _fenced_load(name: str, element: str, lanes: int, bits: int) -> str:
    """A fence takes only floats, so the lanes are padded to a whole number of those."""
    floats = -(-lanes * bits // 32)
    padded = floats * 32 // bits
    vector, wide, fenced = (
        f"<{lanes} x {element}>",
        f"<{padded} x {element}>",
        f"<{floats} x float>",
    )
    arguments = f"ptr %address, <{lanes} x i1> %mask, {vector} %others"
    return f"""
define {vector} @fenced.{name}({arguments}) alwaysinline {{
  %loaded = call {vector} @{name}({arguments})
  %padded = {_shuffle(element, lanes, "%loaded", padded)}
  %before = bitcast {wide} %padded to {fenced}
  %after = call {fenced} @llvm.arithmetic.fence.v{floats}f32({fenced} %before)
  %wide = bitcast {fenced} %after to {wide}
  %result = {_shuffle(element, padded, "%wide", lanes)}
  ret {vector} %result
}}"""


def fence_masked_loads(module: Any, machine: Any, context: Any) -> None:
    definitions = {}
    for function in module.functions:
        if match := _MASKED_LOAD.fullmatch(function.name):
            result = next(iter(function.global_value_type.elements))
            element = str(next(iter(result.elements)))
            function.name = name = f"fenced.{match[0]}"
            definitions[name] = _fenced_load(match[0], element, int(match[1]), int(match[2]))
    if definitions:
        module.link_in(llvm.parse_assembly("".join(definitions.values()), context))
        for name in definitions:
            module.get_function(name).linkage = "internal"
        inline_always(module, machine)
