"""Winograd's 3 x 3 convolution, F(4, 3): 36 products for a tile of 16 results, in place of 144."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ... import te
from ...ir.dtype import DType, as_dtype
from ...ir.expr import Expr, Var
from ...ir.operators import cast
from ...ir.tensor import Tensor
from ...schedule.winograd_builder import TAPS, Axis, Builder, Layouts, Matrix, Point, Read
from ..dimensions import read_layout
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, picked, stage, sum_of_products
from .sliding_sum import default_kernel_layout, read_geometry

_TILE, _SPAN = 4, 6
# With infinity, the points of interpolation. Transformed weights depend on them and their order.
_POINTS = (0.0, -1.0, 1.0, 0.5, -2.0)
_NAMES = {
    "data_down": "data_rows",
    "data": "data_pack",
    "products": "bgemm",
    "result_down": "inverse_rows",
    "result": "inverse",
}


class _Builder(Builder):
    """Each transform is a reduction over a row of a constant table."""

    def __init__(self, counts: Sequence[Any], extents: Sequence[Any], dtype: DType):
        super().__init__(_POINTS, counts, *([Axis("", extent)] for extent in extents))
        self.dtype = dtype
        self.tables = {
            x: self._table(x, name) for x, name in zip(self.matrices, "BGA", strict=True)
        }

    def _table(self, matrix: Matrix, name: str) -> Tensor:
        values = [cast(each, accumulator(self.dtype)) for row in matrix for each in row]
        width = len(matrix[0])
        return stage([len(matrix), width], lambda i: picked(i[0] * width + i[1], values), name)

    def make_stage(self, role: str, axes: Sequence[Axis], body: Callable[..., Expr]) -> Tensor:
        name = _NAMES.get(role, role)
        return stage([axis.extent for axis in axes], lambda i: body(*i), name, name)

    def transform(self, matrix: Matrix, row: Expr, value: Callable[[Any], Expr]) -> Any:
        table = self.tables[matrix]
        k = te.reduce_axis((0, table.shape[1]), "k")
        return sum_of_products(table(row, k), value(k), k, table.dtype)

    def contract(self, factors: Callable[..., tuple[Expr, Expr]]) -> Any:
        channel = te.reduce_axis((0, self.channels[0].extent), "ci")
        return sum_of_products(*factors(channel), channel, self.dtype)

    def transformed(self, tap: Callable[..., Expr]) -> Read:
        """The weights in the new basis, from `tap(i, j, channel, filter)`."""
        matrix, rest = self.matrices.weights, [*self.channels, *self.filters]
        rows = self.make_stage(
            "kernel_rows",
            [self.y.frequency, Axis("", TAPS), *rest],
            lambda u, *at: self.transform(matrix, u, lambda i: tap(i, *at)),
        )
        return self.add(
            "kernel_pack",
            [*self.basis, *rest],
            lambda at: self.transform(
                matrix,
                at[self.x.frequency],
                lambda j: rows(at[self.y.frequency], j, *(at[axis] for axis in rest)),
            ),
        )


def _winograd(
    operands: Operands, text: str, sliding: tuple[Any, Any, Any], out_dtype: Any, is_ready: bool
) -> Tensor:
    data, weight = operands.tensors.values()
    layout, given = read_layout(operands, "data", text, "NCHW")
    ready_layout = "HWIO" if text == "NCHW" else "HWOI"
    order, kernel = read_layout(
        operands, "weight", ready_layout if is_ready else default_kernel_layout(layout), "OIHW"
    )
    side = _SPAN if is_ready else TAPS
    operands.expect("weight", order.shape({"O": None, "I": None, "H": side, "W": side}))
    geometry = read_geometry(operands, layout, given, kernel | {"H": 3, "W": 3}, 1, *sliding)
    if any(x.stride != 1 or x.dilation != 1 for x in geometry.sliding.values()):
        raise operands.refuse("the strides and the dilation must be 1; conv2d takes others")
    dtype = as_dtype(data.dtype if out_dtype is None else out_dtype)
    if not dtype.is_float:
        raise operands.refuse(f"it needs floats, but out_dtype is {dtype}")

    positions = {x: window.positions for x, window in geometry.sliding.items()}
    down, across = ((count + (_TILE - 1)) // _TILE for count in positions.values())
    whole = {
        x: window._replace(after=tiles * _TILE + (TAPS - 1 - window.before) - window.extent)
        for (x, window), tiles in zip(geometry.sliding.items(), (down, across), strict=True)
    }
    source = geometry._replace(sliding=whole).padded(data, "data_pad")
    builder = _Builder((down, across), (given["N"], kernel["I"], kernel["O"]), dtype)
    y, x, (n,), (c,), (o,) = builder.y, builder.x, builder.batch, builder.channels, builder.filters

    def pixel(at: Point) -> Expr:
        place = {"N": at[n], "C": at[c], "H": builder.index(y.input, at), "W": at[x.input]}
        return source(layout.indices(place))

    def tap(*indices: Any) -> Expr:
        element: Expr = weight(order.indices(dict(zip("HWIO", indices, strict=True))))
        return element

    def ready(at: Point) -> Expr:
        return tap(at[y.frequency], at[x.frequency], at[c], at[o])

    result = builder.build(
        pixel,
        lambda: ready if is_ready else builder.transformed(tap),
        Layouts(
            data_down=[n, y.tile, y.frequency, x.input, c],
            result_down=[y.output_offset, x.frequency, *builder.tiles, o],
            result=[n, y.tile, y.output_offset, x.tile, x.output_offset, o],
        ),
    )

    def element(indices: list[Var]) -> Expr:
        axes = zip((n, y.output, x.output, o), "NHWC", strict=True)
        return result({axis: layout.position(indices)[name] for axis, name in axes}).astype(dtype)

    return stage(
        layout.shape({"N": n.extent, "C": o.extent, **positions}), element, "conv2d_winograd"
    )


@roles(attributes="strides padding dilation meta_schedule_original_shape")
def conv2d_winograd_nchw(
    data: Tensor,
    weight: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any,
    pre_computed: bool = False,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> Tensor:
    """`conv2d_nchw` for a 3 x 3 weight and a stride of 1, with a quarter of the multiplications.

    In float32 the error is about 1e-5 of the largest result, and a NaN or an infinity spreads over
    its 4 x 4 tiles. With `pre_computed` the weight is already transformed, to (6, 6, I, O). The
    last two parameters belong to TVM's tuners, and have no effect.
    """
    operands = Operands("conv2d_winograd_nchw", data=data, weight=weight)
    return _winograd(operands, "NCHW", (strides, padding, dilation), out_dtype, pre_computed)


@roles(attributes="strides padding dilation meta_schedule_original_shape")
def conv2d_winograd_nhwc(
    data: Tensor,
    weight: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any,
    pre_computed: bool = False,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> Tensor:
    """`conv2d_winograd_nchw` for NHWC data. The weight is HWIO, or (6, 6, O, I) if transformed."""
    operands = Operands("conv2d_winograd_nhwc", data=data, weight=weight)
    return _winograd(operands, "NHWC", (strides, padding, dilation), out_dtype, pre_computed)
