"""The contract between the GPU lowering and the GPU runtimes: what the host does in one call.

A `DeviceFunction` is a `Signature` and a list of steps. The runtime checks the arguments against
the signature, gives them the names in `slots`, and follows the steps in order. Each step sees all
that earlier steps wrote. Nothing here depends on the language of the kernels, and
`DeviceModule(code, functions, machine)` in device_module.py makes the callable module.

Names. A name is any string, and stands for a number or for a buffer of device memory. `slots`
follows signature.py: an array has a name for its buffer and then one for each dimension that is
not static, and a scalar has one. Arrays are compact and aligned to their elements. Those that the
signature says must not overlap do not. `STATUS` is always defined.

Formulas. A formula is a constant, the name of a number, or a tuple `(operator, *operands)`.
Integers are exact and truth values are 0 and 1. A formula is a shallow tree: use `Let` for shared
or deep parts. Floats are only passed on to kernels.

    ("+", a, b), and likewise  -  *  min  max  <  <=  >  >=  ==  !=  and  or  &  |  ^  <<  >>
    ("//", a, b), ("%", a, b)        round down; 0 if b is 0
    ("not", a), ("select", condition, a, b)
    ("wrap", a, bits, signed)        a as an integer of that width
    ("aligned", buffer, bytes)       whether the buffer starts on a multiple of `bytes`
    ("same", input, output)          whether a pair of `signature.in_place` is one array

Steps depend only on the shapes, scalars and alignment of the arguments, so the runtime works out
the launches once for each combination, and raises the error of a `Require` before any launch. But
a call that reaches a `Read` or a long loop follows the steps as it goes.

Failures in a kernel. `STATUS` is five 64-bit words, zero at the start of a call. A thread that
fails `signature.checks[n]` swaps n + 1 for the zero in the first word, atomically, and if it was
the first, writes the details to the other four. Other threads and later launches run on, so a
kernel must stay in bounds and keep reaching its barriers after a failure. A call in which some
launch takes `STATUS` waits for the device and raises the error. Other calls do not wait. A `Read`
raises it too, and a long loop looks for it now and then.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from .signature import Signature

Formula: TypeAlias = "int | float | str | tuple[Formula, ...]"

STATUS = "$status"
STATUS_BYTES = 40
BUFFER = "handle"  # the dtype of an argument that is a buffer


@dataclass(frozen=True)
class Let:
    """Name a number for the steps that follow."""

    name: str
    value: Formula


@dataclass(frozen=True)
class Require:
    """Unless `condition` holds, raise `signature.checks[check]` with these details."""

    condition: Formula
    check: int
    details: tuple[Formula, ...] = ()


@dataclass(frozen=True)
class Allocate:
    """Name a scratch buffer, aligned to 256 bytes, whose contents are undefined.

    It lasts for the call, or until the name is allocated again.
    """

    buffer: str
    bytes: Formula


@dataclass(frozen=True)
class Zero:
    """Clear the first bytes of a scratch buffer or an argument."""

    buffer: str
    bytes: Formula


@dataclass(frozen=True)
class Argument:
    """One parameter of a kernel: a buffer's name if `dtype` is `BUFFER`, or else a number.

    A number is passed in the width of its dtype, to which it wraps or rounds. A bool is one byte.
    """

    dtype: str
    value: Formula


@dataclass(frozen=True)
class Launch:
    """Run a kernel. Nothing happens if an extent of the grid or the block is below 1.

    Extents are (x, y, z). One that is beyond the device's limit raises ArgumentError.
    `shared_bytes` is the dynamic shared memory, beyond what the kernel declares itself.
    """

    kernel: str
    grid: tuple[Formula, Formula, Formula]
    block: tuple[Formula, Formula, Formula]
    arguments: tuple[Argument, ...]
    shared_bytes: Formula = 0


@dataclass(frozen=True)
class If:
    condition: Formula
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Loop:
    """Follow `body` with `name` at each of range(begin, begin + extent)."""

    name: str
    begin: Formula
    extent: Formula
    body: tuple[Step, ...]


@dataclass(frozen=True)
class While:
    """Follow `body` as long as `condition` holds. A `Let` or a `Read` there changes its names."""

    condition: Formula
    body: tuple[Step, ...]


@dataclass(frozen=True)
class Read:
    """Wait for the device, and name the unsigned integer in the first bytes of a buffer."""

    name: str
    buffer: str
    bytes: int


@dataclass(frozen=True)
class CallPacked:
    """Call `signature.packed_calls[site]` on the host, with device arrays, and drop its result.

    In `slots`, an array has its buffer's name and then every dimension, a scalar has its value,
    and a string has nothing.
    """

    site: int
    slots: tuple[Formula, ...]


Step: TypeAlias = Let | Require | Allocate | Zero | Launch | If | Loop | While | Read | CallPacked


@dataclass(frozen=True)
class DeviceFunction:
    """One function of a GPU module. `signature.symbol` is not used."""

    signature: Signature
    slots: tuple[str, ...]
    steps: tuple[Step, ...]
