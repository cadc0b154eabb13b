"""The passes from the loops that a schedule describes to the loops that a backend emits."""

from __future__ import annotations

from functools import partial

from ..ir.statement import Function
from ..ir.target import Target
from ..ir.verify import verify
from .bind_arguments import bind_arguments, check_variables
from .confine_gathers import confine_gathers
from .cut_vectors import cut_vectors
from .drop_repeated_checks import drop_repeated_checks
from .expand_math import expand_math
from .flatten_buffers import flatten_buffers
from .hoist_divisions import hoist_divisions
from .hoist_offsets import hoist_offsets
from .insert_checks import insert_checks
from .interleave_stores import interleave_stores
from .limits import check_limits
from .mask_loads import mask_loads
from .narrow_integers import narrow_integers
from .overlap_transfers import overlap_transfers
from .pad_tiles import pad_tiles
from .pair_products import pair_products
from .partition_loops import partition_loops
from .passes import Pass, run_passes
from .prefetch_streams import prefetch_streams
from .shape_gathers import shape_gathers
from .shape_loops import shape_loops
from .share_divisors import share_divisors
from .share_loads import share_loads
from .shift_windows import shift_windows
from .simplify_loops import simplify_loops
from .stage_borders import stage_borders
from .straighten_reads import straighten_reads
from .transpose_stores import transpose_stores
from .unmask_tiles import unmask_tiles
from .unroll_loops import unroll_loops
from .vectorize_loops import vectorize_loops

EARLY_PASSES: tuple[Pass, ...] = (check_limits, simplify_loops)


def verify_loops(function: Function) -> Function:
    # A variable that no argument determines is the user's mistake, which the verifier is not for.
    verify(check_variables(function))
    return function


def cpu_passes(target: Target) -> list[Pass]:
    return [
        verify_loops,
        hoist_offsets,
        insert_checks,
        partial(shape_loops, target=target),
        check_limits,
        partial(pad_tiles, target=target),
        # Edges go first, so that only their copies need masks.
        partial(partition_loops, target=target),
        partial(stage_borders, target=target),
        partial(mask_loads, target=target),
        straighten_reads,
        flatten_buffers,
        unroll_loops,
        partial(cut_vectors, target=target),
        partial(vectorize_loops, target=target),
        partial(unmask_tiles, target=target),
        drop_repeated_checks,
        pair_products,
        narrow_integers,
        shape_gathers,
        partial(confine_gathers, target=target),
        partial(share_loads, target=target),
        partial(shift_windows, target=target),
        partial(interleave_stores, target=target),
        transpose_stores,
        partial(overlap_transfers, target=target),
        partial(prefetch_streams, target=target),
        hoist_divisions,
        bind_arguments,
        partial(expand_math, target=target),
        partial(share_divisors, target=target),
    ]


def tidy(function: Function) -> Function:
    """Early loop IR in its shortest form, which is the one that users read."""
    return run_passes(EARLY_PASSES, function, verifiable=False)


def finalize(function: Function, target: Target) -> Function:
    """Final loop IR for a tidied function."""
    return run_passes(cpu_passes(target), function)
