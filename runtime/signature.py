"""The calling convention between the runtime and compiled kernels.

A kernel is the C function `int32_t entry(int64_t *slots, Context *context)`.

Each parameter fills 8-byte slots in order. An array takes one for the address of its compact,
row-major data, then one for each dimension that is not static. A scalar takes one: an integer or
bool extended to 64 bits, or a float of any width as a double.

    struct Context {
        int32_t (*parallel_for)(Context *, Task task, void *closure, int64_t count);
        void *(*allocate)(int64_t bytes);  // 64-byte aligned; null on failure or if bytes < 0
        void (*release)(void *);           // accepts null
        int32_t (*call_packed)(Context *, int32_t site, int64_t *slots);
        int64_t status;                    // 0 on entry
        int64_t details[4];
    };
    typedef int32_t (*Task)(Context *, void *closure, int64_t begin, int64_t end);

`parallel_for` covers range(count) with calls of `task`, and returns non-zero if any of them did.
With a count of 0 it polls instead: it returns non-zero if the kernel must stop, with `status` set.
`call_packed` runs `packed_calls[site]` on slots laid out as above (strings take none, and every
dimension of an array takes one), leaves any result in the first slot, and returns 0 or
PACKED_CALL_FAILED.

The first thread to fail swaps its code into `status` and then writes `details`. The kernel frees
its scratch memory and returns `status`: 0, a code below, or n + 1 when `checks[n]` failed.
Kernels reach the runtime only through the context, so their objects link against nothing of ours.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..ir.errors import ArgumentError, BoundsError, Error, InternalError

OUT_OF_MEMORY = -1  # details[0] is the number of bytes
PACKED_CALL_FAILED = -2
INTERRUPTED = -3

CONTEXT_TYPE = "{ ptr, ptr, ptr, ptr, i64, [4 x i64] }"
PARALLEL_FOR, ALLOCATE, RELEASE, CALL_PACKED, STATUS, DETAILS = range(6)


@dataclass(frozen=True)
class ArrayParameter:
    """An array of scalars. A dimension that is not static is the text of its expression."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    written: bool


@dataclass(frozen=True)
class ScalarParameter:
    name: str
    dtype: str


@dataclass(frozen=True)
class Check:
    """An error that the kernel may report: `message.format(*details)`."""

    error: Literal["ArgumentError", "BoundsError"]
    message: str


@dataclass(frozen=True)
class PackedCall:
    """A call of a registered Python function. A `str` argument is passed as it is."""

    name: str
    arguments: tuple[ArrayParameter | ScalarParameter | str, ...]
    result_dtype: str


@dataclass(frozen=True)
class Signature:
    """All that the runtime knows about one kernel."""

    name: str
    symbol: str  # of the entry in the object; a C identifier, whatever `name` is
    parameters: tuple[ArrayParameter | ScalarParameter, ...]
    checks: tuple[Check, ...] = ()
    packed_calls: tuple[PackedCall, ...] = ()
    # Positions (input, output) that may be the very same array. No other written array may
    # overlap any array: the gate goes through copies if one does.
    in_place: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Machine:
    """What an object was compiled for."""

    triple: str
    cpu: str
    features: str  # as LLVM writes them: "+avx2,+fma,-avx512f"


def failure(signature: Signature, status: int, details: Sequence[int]) -> Error:
    """The error for a status that stands for a failed check."""
    if not 1 <= status <= len(signature.checks):
        return InternalError(f"{signature.name} ended with the unknown status {status}")
    check = signature.checks[status - 1]
    error = BoundsError if check.error == "BoundsError" else ArgumentError
    return error(check.message.format(*details))
