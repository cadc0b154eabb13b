"""Calling native libraries, such as LLVM, from a thread whose stack may be too small for them."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_BYTES = 8 << 20  # what the main thread usually has


def with_large_stack(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """The result of the call, which may be made by another thread: do not hold `llvm_lock`."""
    if threading.current_thread() is threading.main_thread():
        return function(*arguments)
    outcome: Future[_Result] = Future()

    def run(_: int | None) -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    # Python's own threads share one size, which belongs to the user's program.
    system, attributes, thread = ctypes.CDLL(None), (ctypes.c_int64 * 16)(), ctypes.c_ulong()
    start = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(run)
    system.pthread_attr_init(attributes)
    system.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_BYTES))
    refusal = system.pthread_create(ctypes.byref(thread), attributes, start, None)
    system.pthread_attr_destroy(attributes)
    if refusal:
        raise OSError(refusal, f"cannot start a thread to compile on: {os.strerror(refusal)}")
    system.pthread_join(thread, None)
    return outcome.result()
