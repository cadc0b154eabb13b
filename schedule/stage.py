"""The primitives that act on one stage.

Each checks what can be known from the stage alone and changes nothing if it refuses. What
depends on the whole schedule is checked by lowering. docs/schedules.md shows each one's loops.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, get_args

from ..ir.dtype import MAXIMUM_LANES
from ..ir.errors import user_location
from ..ir.expr import Const, Expr, IntConst, index_constant
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, ExternOp, IterateOp, PlaceholderOp, ScanOp, ScatterOp
from ..ir.operators import as_expr
from ..ir.statement import LoopKind
from ..ir.tensor import IterVar, Tensor, spatial_axis
from ..runtime.paths import user_path
from .binding import bind, keep_threads
from .frozen import Bands, Blocks, Site, Wavefront
from .layout import IndexMap, LayoutError, as_index_map, parse_layout
from .packing import pack
from .relations import Relation, Tail, fuse_axes, split_axis, unit_loop, with_relation
from .stage_state import StageState
from .tensor_cores import use_tensor_cores
from .tensorizing import TensorIntrin, Tensorization
from .trace import recorded

__all__ = ["Stage"]

MAXIMUM_FACTOR = 2**31 - 1


def _repeats(axis: IterVar) -> bool:
    """Whether a loop may have more than one iteration, and so an order to keep."""
    extent = None if axis.dom is None else axis.dom.extent
    return not (isinstance(extent, Const) and extent.value <= 1)


class Stage(StageState):
    """The loops and the storage of one operation: `s[tensor]`."""

    # ------------------------------------------------------------------ loop structure

    @recorded
    def split(
        self,
        parent: IterVar,
        factor: Any = None,
        nparts: Any = None,
        disable_predication: bool = False,
        *,
        tail: Tail = "auto",
    ) -> tuple[IterVar, IterVar]:
        """Split a loop into (outer, inner), with `factor` inner or `nparts` outer iterations.

        `tail` says how a remainder runs. `disable_predication` has no effect: a guard is dropped
        whenever it is provably needless, and never otherwise.
        """
        parent = self.require_leaf(parent, "split")
        action = f"split axis {parent.name!r}"
        if (factor is None) == (nparts is None):
            self.refuse(action, "it needs one of factor and nparts", "give exactly one")
        if tail not in get_args(Tail):
            self.refuse(action, f"{tail!r} is no tail strategy", f"use one of {get_args(Tail)}")
        if tail == "shift" and not (
            parent.iter_type == IterVar.DataPar and isinstance(self.op, ComputeOp)
        ):
            self.refuse(
                action,
                "a shifted tail repeats iterations, which would be accumulated twice",
                'use tail="auto"',
            )
        factor, nparts = (
            None if size is None else self._split_size(size, action) for size in (factor, nparts)
        )
        split = split_axis(parent, factor, nparts, tail, user_location())
        self._relate(split)
        return split.outer, split.inner

    def _split_size(self, size: Any, action: str) -> Expr:
        if isinstance(size, Expr) and not isinstance(size, Const):
            axes = {axis.var for axis in self.all_iter_vars}
            if size.dtype.is_integer and not size.reads_memory and not size.variables & axes:
                return to_index(size)
        return index_constant(self._count(size, action, "its size", least=1))

    def _count(self, value: Any, action: str, what: str, least: int) -> int:
        if isinstance(value, IntConst) or (isinstance(value, float) and value.is_integer()):
            value = int(value)
        if not isinstance(value, Integral) or not least <= int(value) <= MAXIMUM_FACTOR:
            self.refuse(
                action, f"{what} is {value!r}", f"give an integer from {least} to {MAXIMUM_FACTOR}"
            )
        return int(value)

    def _relate(self, relation: Relation) -> None:
        # New lists: a caller may be iterating over the old ones.
        self.leaf_iter_vars = with_relation(self.leaf_iter_vars, relation)
        self.all_iter_vars = [*self.all_iter_vars, *relation.results]
        self.relations.append(relation)

    @recorded
    def fuse(self, *axes: IterVar) -> IterVar:
        """Fuse adjacent loops into one. With no axes, add an outermost loop of one iteration."""
        if not axes:
            if isinstance(self.op, ExternOp | IterateOp):
                self.refuse("fuse", "it has no axes of its own", "schedule a compute instead")
            self._relate(unit := unit_loop())
            return unit.iter
        leaves = [self.require_leaf(axis, "fuse") for axis in axes]
        places = [self.leaf_iter_vars.index(leaf) for leaf in leaves]
        for count in range(1, len(places)):
            if places[count] not in (min(places[:count]) - 1, max(places[:count]) + 1):
                self.refuse(
                    f"fuse axes {leaves[count - 1].name!r} and {leaves[count].name!r}",
                    "they are not adjacent loops",
                    "reorder them next to each other first",
                )
        fused, *others = self.leaf_iter_vars[min(places) : max(places) + 1]
        for inner in others:
            self._relate(relation := fuse_axes(fused, inner))
            fused = relation.fused
        return fused

    @recorded
    def reorder(self, *axes: IterVar) -> None:
        """Put the given loops in this order, in the places that they hold between them."""
        leaves = [self.require_leaf(axis, "reorder") for axis in axes]
        for place, leaf in enumerate(leaves):
            if leaf in leaves[:place]:
                self.refuse(f"reorder axis {leaf.name!r}", "it is listed twice", "list it once")
        moved = iter(leaves)
        order = [next(moved) if leaf in leaves else leaf for leaf in self.leaf_iter_vars]
        before, after = (
            [leaf for leaf in loops if leaf.iter_type == IterVar.Ordered and _repeats(leaf)]
            for loops in (self.leaf_iter_vars, order)
        )
        for old, new in zip(before, after, strict=True):
            if old is not new:
                self.refuse(
                    f"move axis {new.name!r} outside {old.name!r}",
                    "their iterations must run in order",
                    "reorder only the independent axes",
                )
        self.leaf_iter_vars = order

    @recorded
    def tile(
        self,
        x_parent: IterVar,
        y_parent: IterVar,
        x_factor: Any,
        y_factor: Any,
        *,
        tail: Tail = "auto",
    ) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Split two loops and order them as returned: x outer, y outer, x inner, y inner."""
        saved = self.leaf_iter_vars, self.all_iter_vars, list(self.relations)
        try:
            x_outer, x_inner = self.split(x_parent, x_factor, tail=tail)
            y_outer, y_inner = self.split(y_parent, y_factor, tail=tail)
            self.reorder(x_outer, y_outer, x_inner, y_inner)
        except BaseException:
            self.leaf_iter_vars, self.all_iter_vars, self.relations = saved
            raise
        return x_outer, y_outer, x_inner, y_inner

    @recorded
    def skew(self, steps: Any, rows: Any) -> None:
        """Run a scan `steps` steps at a time on bands of `rows` positions along dimension 1.

        Each step moves its band back by as much as it reads ahead, so nothing is computed twice.
        On a GPU each block is one thread's.
        """
        if not isinstance(self.op, ScanOp):
            self.refuse("skew", "it is not a scan", "apply it to the stage of a scan's result")
        sizes = self._count(steps, "skew", "steps", 1), self._count(rows, "skew", "rows", 1)
        self.loops = replace(self.loops, bands=Bands(*sizes, user_location()))

    @recorded
    def wavefront(self, rows: Any, *, parallel: bool = False, hint: bool = False) -> None:
        """Run a recurrence over rows and columns `rows` rows at a time, with one in each lane.

        Each lane runs as far behind the one above it as its reads require. This takes the place
        of the loops of all the stages in the step. With `parallel`, threads share the tables or the
        rows that are independent. With `hint`, it has no effect where it is not legal.
        """
        action = "run as a wavefront"
        if not isinstance(self.op, ScanOp | IterateOp):
            self.refuse(action, "it is no loop", "apply it to a result of te.scan or te.iterate")
        if (count := self._count(rows, action, "rows", 1)) > MAXIMUM_LANES:
            self.refuse(action, f"rows is {count}", f"give at most {MAXIMUM_LANES}")
        request = Wavefront(count, bool(parallel), bool(hint), user_location())
        self.loops = replace(self.loops, wavefront=request)

    @recorded
    def block(self, sizes: Sequence[int | None], *, parallel: bool = False) -> None:
        """Run all the steps of a loop on one block of its state, and then on the next.

        `sizes` are the block's along the first dimensions; None leaves one whole. A block stops
        as soon as its own elements are frozen. It has no effect on a GPU.
        """
        if not isinstance(self.op, IterateOp):
            self.refuse("run in blocks", "it is not a loop", "apply it to a result of te.iterate")
        if not isinstance(sizes, list | tuple):
            self.refuse("run in blocks", f"sizes is {sizes!r}", "list one for each dimension")
        given = ((place, size) for place, size in enumerate(sizes) if size is not None)
        cut = {place: self._count(size, "run in blocks", "a size", 1) for place, size in given}
        self.loops = replace(self.loops, blocks=Blocks(cut, bool(parallel), user_location()))

    # ------------------------------------------------------------------ how a loop runs

    @recorded
    def vectorize(self, var: IterVar) -> None:
        """Run a loop's iterations as the lanes of vectors.

        On a reduce axis each lane keeps a partial result, which reassociates the reduction.
        """
        axis = self.require_leaf(var, "vectorize")
        if not (axis.iter_type == IterVar.CommReduce and isinstance(self.op, ComputeOp)):
            self._require_independent(axis, "vectorize")
        self._mark(axis, "vectorized")

    @recorded
    def parallel(self, var: IterVar) -> None:
        """Share a loop's iterations among threads."""
        axis = self.require_leaf(var, "parallel")
        self._require_independent(axis, "parallelize")
        self._mark(axis, "parallel")

    @recorded
    def unroll(self, var: IterVar) -> None:
        """Write a loop's body out once for each iteration."""
        self._mark(self.require_leaf(var, "unroll"), "unrolled")

    def _mark(self, axis: IterVar, kind: LoopKind) -> None:
        self.loops = replace(self.loops, kinds={**self.loops.kinds, axis: (kind, user_location())})

    def _require_independent(self, axis: IterVar, verb: str) -> None:
        action = f"{verb} axis {axis.name!r}"
        if axis.iter_type == IterVar.Ordered:
            self.refuse(action, "its iterations must run in order", f"{verb} another axis")
        if axis.iter_type != IterVar.DataPar:
            remedy = f"{verb} a spatial axis"
            if isinstance(self.op, ComputeOp | ScatterOp):
                remedy += ", or make this one spatial with s.rfactor"
            self.refuse(action, "its iterations would race to update the same elements", remedy)

    @recorded
    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Run a loop's iterations as the blocks, threads or virtual threads of a GPU.

        On a reduce axis each thread keeps a partial result, which reassociates the reduction.
        """
        bind(self, self.require_leaf(ivar, "bind"), thread_ivar)

    def set_store_predicate(self, predicate: Any) -> None:
        """Has no effect: of the threads that hold the same result, exactly one always stores it."""
        if not as_expr(predicate).dtype.is_bool:
            reason = f"`{predicate}` is not a condition"
            self.refuse("set the store predicate", reason, "give one such as tx.var.equal(0)")

    @recorded
    def env_threads(self, threads: IterVar | Sequence[IterVar]) -> None:
        """Ask for all the steps of a scan to run in one launch, where no thread needs another's."""
        keep_threads(self, threads)

    @recorded
    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin) -> None:
        """Replace a loop and all inside it by an intrinsic that declares the same computation.

        Partial tiles keep the ordinary loops. A later call takes the place of an earlier one.
        """
        axis = self.require_leaf(var, "tensorize")
        action = f"tensorize axis {axis.name!r}"
        self.require_compute(action)
        if not isinstance(tensor_intrin, TensorIntrin):
            reason = f"{tensor_intrin!r} is not a tensor intrinsic"
            self.refuse(action, reason, "make one with te.decl_tensor_intrin")
        request = Tensorization(axis, tensor_intrin, user_location())
        self.loops = replace(self.loops, tensorization=request)

    @recorded
    def use_tensor_cores(
        self, rows: IterVar, columns: IterVar, depth: IterVar, *, tf32: bool = False
    ) -> IterVar:
        """Give the three innermost loops, a matrix product, to one warp along threadIdx.x.

        The factors are float16 or bfloat16, or with `tf32` float32 that is rounded to 11 bits.
        This reassociates the float32 sum. Returns the loop over the steps of `depth`.
        """
        return use_tensor_cores(self, rows, columns, depth, tf32)

    @recorded
    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """Annotate a loop. A pragma that means nothing on this target has no effect."""
        axis = self.require_leaf(var, "pragma")
        action = f"apply pragma {pragma_type!r} to axis {axis.name!r}"
        if not isinstance(pragma_type, str):
            self.refuse(action, "its name is not a string", 'give one such as "unroll"')
        if pragma_type == "unroll":
            self.unroll(axis)
        elif pragma_type == "vectorize":
            self.vectorize(axis)
        elif pragma_type == "auto_unroll_max_step":
            budget = {axis: self._count(pragma_value, action, "its value", 0)}
            self.loops = replace(self.loops, unroll_budgets={**self.loops.unroll_budgets, **budget})
        elif pragma_type == "import_llvm":
            text = getattr(pragma_value, "value", pragma_value)
            if not isinstance(text, str):
                self.refuse(action, f"its value is {text!r}", "give LLVM assembly or a .ll file")
            is_file = text.endswith(".ll") and os.path.isfile(user_path(text))
            self.imports.append(user_path(text).read_text(errors="replace") if is_file else text)
        elif pragma_type == "debug_skip_region":
            self.refuse(action, "skipping a loop would change the answer", "remove the pragma")
        pragmas = (*self.loops.pragmas, (axis, pragma_type, pragma_value))
        self.loops = replace(self.loops, pragmas=pragmas)

    @recorded
    def prefetch(
        self, tensor: Tensor, var: IterVar, offset: Any, *, spread: IterVar | None = None
    ) -> None:
        """In each iteration of `var`, fetch what the one `offset` later needs of `tensor`.

        The stage's own result is fetched for writing. For a tensor that is read in order, such as
        a pack, `spread` names an inner loop over whose iterations the requests are shared out.
        """
        axis = self.require_leaf(var, "prefetch at")
        distance = self._count(offset, f"prefetch at axis {axis.name!r}", "the offset", 0)
        inner = None if spread is None else self.require_leaf(spread, "spread a prefetch over")
        request = self.schedule.origin(tensor), axis, distance, inner
        self.loops = replace(self.loops, prefetches=(*self.loops.prefetches, request))

    # ------------------------------------------------------------------ where it is computed

    @recorded
    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Compute, in each iteration of a loop of `parent`, just what that iteration needs.

        A scan runs all its steps there, for the part of its independent dimensions that is needed.
        An output, or a stage that is also read after the loop, is stored whole, so the iterations
        must need all of it between them.
        """
        if self.is_output and not self.schedule.readers_of(self):
            self._require_movable("compute_at")
        if not isinstance(self.op, ScanOp):
            self.require_compute("compute_at")
        site = self._site(parent, scope, "compute_at")
        self.storage = replace(self.storage, computed_at=site, inlined=False)

    @recorded
    def compute_inline(self) -> None:
        """Put the stage's expression in place of every read of it."""
        op = self._require_movable("compute_inline")
        if op.reduction is not None:
            self.refuse("compute_inline", "it is a reduction", "use compute_at")
        self.storage = replace(self.storage, computed_at=None, inlined=True)

    @recorded
    def compute_root(self) -> None:
        """Compute the whole tensor before its readers run."""
        self.storage = replace(self.storage, computed_at=None, inlined=False)

    @recorded
    def compute_with(self, other: Stage, axis: IterVar) -> None:
        """Share the loops of an independent stage, from its outermost down to `axis`."""
        self.require_compute("compute_with")
        site = self._site(other, axis, "compute_with")
        self.other_stage(other, "compute_with").require_compute("compute_with")
        self.loops = replace(self.loops, companion=site)

    def _require_movable(self, primitive: str) -> ComputeOp:
        if self.is_output:
            self.refuse(
                primitive,
                "it is an output, so all of it must be computed",
                "move a copy of it made by s.cache_write",
            )
        return self.require_compute(primitive)

    def _site(self, parent: Stage, axis: IterVar, primitive: str) -> Site:
        stage = self.other_stage(parent, primitive)
        return Site(stage.origin_op, stage.require_leaf(axis, primitive), user_location())

    # ------------------------------------------------------------------ how it is stored

    @recorded
    def store_at(self, parent: Stage, scope: IterVar) -> None:
        """Allocate the stage's storage in a loop further out than the one that computes it."""
        self._require_movable("store_at")
        self.storage = replace(self.storage, stored_at=self._site(parent, scope, "store_at"))

    @recorded
    def store_root(self) -> None:
        """Allocate the stage's storage once, outside every loop."""
        self.storage = replace(self.storage, stored_at=Site(None, None, user_location()))

    @recorded
    def slide(self) -> None:
        """Keep what the previous iteration computed, in storage folded to the window's size."""
        self._require_movable("slide")
        self.storage = replace(
            self.storage, slides=True, slide_is_hint=False, slide_location=user_location()
        )

    @recorded
    def rolling_buffer(self) -> None:
        """`slide` where that is legal; elsewhere, no effect."""
        self._require_movable("use a rolling buffer")
        self.storage = replace(self.storage, slides=True, slide_is_hint=True)

    @recorded
    def double_buffer(self, stages: Any = 2) -> None:
        """Fetch a GPU's shared tile while the previous `stages - 1` tiles are still in use.

        It is a hint, and has no effect on the CPU, whose loads already overlap its arithmetic.
        """
        self._require_movable("double buffer")
        copies = self._count(stages, "double buffer", "stages", 2)
        self.storage = replace(self.storage, copies=copies)

    @recorded
    def set_scope(self, scope: str) -> None:
        """Name the memory that holds the stage. On the CPU its size decides: stack or heap."""
        self.scope = self.schedule.require_scope(self, scope)

    @recorded
    def storage_align(self, axis: IterVar, factor: Any, offset: Any) -> None:
        """Pad scratch storage so that the stride of `axis` is `offset` modulo `factor`."""
        action = f"align the storage of axis {getattr(axis, 'name', axis)!r}"
        axes: list[IterVar | None]
        if isinstance(self.op, ScatterOp):  # an axis that is itself an index names that dimension
            own = {id(each.var): each.axis for each in self.op.definition.domain}
            axes = [own.get(id(index)) for index in self.op.definition.write_index]
        else:
            layout = self.storage.layout
            axes = list(layout.axes if layout else self.require_compute("storage_align").axis)
        if not isinstance(axis, IterVar) or axis not in axes:
            self.refuse(action, "it is not a dimension of the tensor", "use one of op.axis")
        alignment = (
            self._count(factor, action, "the factor", 1),
            self._count(offset, action, "the offset", 0),
        )
        alignments = {**self.storage.alignments, axes.index(axis): alignment}
        self.storage = replace(self.storage, alignments=alignments)

    @recorded
    def store_non_temporal(self) -> None:
        """Write the results past the caches, which pays for outputs far larger than they are."""
        self.require_compute("store_non_temporal")
        self.storage = replace(self.storage, non_temporal=True)

    def transform_layout(
        self,
        mapping_function: Callable[..., Any],
        *,
        pad_value: float | None = None,
        scratch_only: bool = False,
    ) -> list[IterVar] | None:
        """Store element (i, j, ...) at `mapping_function(i, j, ...)`, and loop in that order.

        Returns the new spatial axes, or None for a placeholder. A division that leaves a
        remainder pads the storage, with `pad_value` if one is given. With `scratch_only`, the
        tensor keeps its own shape if it is a kernel's argument.
        """
        try:
            index_map = as_index_map(mapping_function, self.origin_op.output(0).ndim)
            padding = getattr(pad_value, "value", pad_value)
            keywords = {"scratch_only": True} if scratch_only else {}
            return self._transform_layout(index_map, pad_value=padding, **keywords)
        except LayoutError as error:
            remedy = "permute, split (i // n, i % n) and fuse (i * extent + j) the indices"
            reason = str(error)
        self.refuse("transform_layout", reason, remedy)

    @recorded
    def _transform_layout(
        self, index_map: IndexMap, pad_value: Any, scratch_only: bool = False
    ) -> list[IterVar] | None:
        old, op = self.storage.layout, self.op
        if pad_value is not None and not isinstance(pad_value, int | float):
            self.refuse("transform_layout", f"pad_value is {pad_value!r}", "give a number")
        if old is not None:
            self.refuse("transform_layout", "it has a layout", "compose the two index maps")
        if isinstance(op, PlaceholderOp):
            roots = [spatial_axis(f"i{place}", extent) for place, extent in enumerate(op.shape)]
            layout = parse_layout(index_map, roots, None, scratch_only)
            self.storage = replace(self.storage, layout=layout)
            return None
        roots = [
            self.require_leaf(axis, "lay out")
            for axis in self.require_compute("transform_layout").axis
        ]
        layout = parse_layout(index_map, roots, pad_value, scratch_only)
        self.storage = replace(self.storage, layout=layout)
        self.relations += layout.relations
        made = [axis for relation in layout.relations for axis in relation.results]
        self.all_iter_vars = [*self.all_iter_vars, *made]
        self.leaf_iter_vars = [*layout.axes, *(x for x in self.leaf_iter_vars if x not in roots)]
        return list(layout.axes)

    @recorded
    def pack(self, tensor: Tensor, at: IterVar | None = None, *, access: int | None = None) -> Any:
        """Copy `tensor` into the order in which this stage's loops read it, padded with zeros.

        The copy is made inside the loop `at`, or once if that is None. Returns the packed tensor,
        or one for each if the stage reads `tensor` at several indices; `access` picks one of them.
        """
        return pack(self, tensor, at, access)
