"""What has been said about a stage's loops, in the form in which TVM programs inspect it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..ir.expr import Text
from ..ir.tensor import IterVar
from .tensorizing import TensorIntrin

if TYPE_CHECKING:
    from .frozen import LoopPlan

_TYPES = {
    "serial": IterVar.DataPar,
    "unrolled": IterVar.Unrolled,
    "vectorized": IterVar.Vectorized,
    "parallel": IterVar.Parallelized,
}


@dataclass
class LoopAnnotations:
    iter_type: int = IterVar.DataPar
    bind_thread: IterVar | None = None
    tensor_intrin: TensorIntrin | None = None
    pragma_keys: list[Text] = field(default_factory=list)
    pragma_values: list[Any] = field(default_factory=list)


def annotations_of(plan: LoopPlan) -> dict[IterVar, LoopAnnotations]:
    found: dict[IterVar, LoopAnnotations] = defaultdict(LoopAnnotations)
    for axis, (kind, _) in plan.kinds.items():
        found[axis].iter_type = _TYPES[kind]
    for axis, (thread, _) in plan.threads.items():
        found[axis].bind_thread = thread
    for axis, key, value in plan.pragmas:
        found[axis].pragma_keys.append(Text(key))
        found[axis].pragma_values.append(value)
    if (request := plan.tensorization) is not None:
        found[request.axis].iter_type = IterVar.Tensorized
        found[request.axis].tensor_intrin = request.intrinsic
    return dict(found)
