"""Running Python's cycle collector less often during a build.

A build makes many objects that live until it ends. At the default threshold, examining them again
and again takes a fifth of the time that a deep network compiles in.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

# New objects between two collections, which is about 30 MB of them.
_THRESHOLD = 200_000


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """Only the build that raises the threshold restores it, and only if nobody has set another."""
    before = gc.get_threshold()
    raised = (_THRESHOLD, *before[1:])
    if not 0 < before[0] < _THRESHOLD:
        yield
        return
    gc.set_threshold(*raised)
    try:
        yield
    finally:
        if gc.get_threshold() == raised:
            gc.set_threshold(*before)
