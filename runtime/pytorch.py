"""What PyTorch needs beyond DLPack. It is never imported here: whoever has a tensor has done so."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def note_written(value: Any) -> None:
    """Tell autograd that a tensor changes, so that it refuses to use the values that it saved.

    An `nd` array stands for the tensor whose memory it shares. Any other value is ignored.
    """
    value = getattr(value, "_shared_tensor", value)
    if is_tensor(value):
        sys.modules["torch"].autograd.graph.increment_version(value)


@contextlib.contextmanager
def exportable(tensor: Any) -> Iterator[Any]:
    """The tensor in a form that its `__dlpack__` accepts, for the length of the block.

    That refuses a parameter even while gradients are off, and a tensor off the current GPU.
    """
    torch = sys.modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        # A masked, distributed or fake tensor wraps its values, and exports stray memory.
        raise ValueError(f"it is a {type(tensor).__name__}, whose memory is not its values")
    if tensor.is_neg():
        raise ValueError("it is a negated view, which needs resolve_neg()")  # the sign is dropped
    if tensor.requires_grad and not torch.is_grad_enabled():
        tensor = tensor.detach()
    with torch.cuda.device(tensor.device) if tensor.is_cuda else contextlib.nullcontext():
        yield tensor
