"""Pooling over regions of interest, each (image, left, top, right, bottom)."""

from __future__ import annotations

from typing import Any

from ... import te
from ...ir.dtype import INT32, INT64
from ...ir.expr import Expr, Var
from ...ir.operators import all_of, cast, select
from ...ir.tensor import Tensor
from ..dimensions import Layout, Named, read_layout
from ..interpolation import (
    as_index,
    clamped_taps,
    converted,
    interpolated,
    rounded_away,
    working_dtype,
)
from ..operands import Operands
from ..roles import roles
from ..stages import clamped, stage

# The field of a region's first corner along each dimension; the other corner is two further on.
_FIELDS = {"H": 2, "W": 1}
# Sums over regions are kept with the channels last, along which every sample has the same place.
_INNER = Layout("NHWC")


def _read_regions(operands: Operands, text: str, pooled_size: Any) -> tuple[Layout, Named, Named]:
    """The layout, and the extents of the data and of the result."""
    layout, given = read_layout(operands, "data", text, "NCHW")
    count, _ = operands.expect("rois", [None, 5])
    height, width = operands.counts("pooled_size", pooled_size, 2)
    return layout, given, given | {"N": count, "H": height, "W": width}


def _channels_last(data: Tensor, layout: Layout, given: Named) -> Tensor:
    if layout == _INNER:
        return data
    return stage(
        _INNER.shape(given), lambda i: data(layout.indices(_INNER.position(i))), "roi_data"
    )


def _roi_align(
    operands: Operands, text: str, pooled_size: Any, scale: float, mode: Any, sample_ratio: int
) -> Tensor:
    data, rois = operands.tensors.values()
    operands.choice("mode", mode, ("avg", "max", b"avg", b"max", 0, 1))
    layout, given, extents = _read_regions(operands, text, pooled_size)
    is_average, dtype = mode in ("avg", b"avg", 0), working_dtype(data.dtype)

    def samples(letter: str) -> Any:
        """For each bin: its first sample, their step, how many matter and how many there are."""

        def bin_samples(roi: Var, position: Var) -> list[Expr]:
            low, high = (rois(roi, _FIELDS[letter] + n).astype(dtype) * scale for n in (0, 2))
            size = te.max(high - low, 1) / extents[letter]
            total = cast(sample_ratio, dtype) if sample_ratio > 0 else te.ceil(size)
            step = size / total
            start = low + cast(position, dtype) * size + step / 2
            if sample_ratio > 0:
                return [start, step, cast(sample_ratio, INT32), total]
            # Samples are over half a pixel apart and count as 0 outside the image, so however
            # large a region is, a few more than fit in the image stand for them all.
            skipped = clamped(te.floor((-1 - start) / step) - 1, total)
            count = te.min(total - skipped, 2 * given[letter] + 8).astype(INT32)
            return [start + skipped * step, step, te.max(count, 1), total]

        return te.compute([extents["N"], extents[letter]], bin_samples, f"roi_samples_{letter}")

    tables, source = {x: samples(x) for x in "HW"}, _channels_last(data, layout, given)

    def fold(indices: list[Var]) -> Any:
        at, axes, point = _INNER.position(indices), [], []
        for letter, table in tables.items():
            start, step, count, _ = (each(at["N"], at[letter]) for each in table)
            axes.append(
                te.reduce_axis(
                    (0, sample_ratio if sample_ratio > 0 else count), f"r{letter.lower()}"
                )
            )
            point.append((start + axes[-1].astype(dtype) * step, given[letter]))
        image = rois(at["N"], 0).astype(INT32)
        value = interpolated(
            lambda pixel: source(image, *pixel, at["C"]).astype(dtype),
            [clamped_taps(clamped(x, extent), extent) for x, extent in point],
        )
        is_inside = all_of((x >= -1) & (x <= extent) for x, extent in point)
        return (te.sum if is_average else te.max)(select(is_inside, value, 0), axes)

    folded = stage(_INNER.shape(extents), fold, f"{operands.name}_samples", f"pool,{operands.name}")

    def element(indices: list[Var]) -> Expr:
        at = layout.position(indices)
        value, (rows, columns) = (
            folded(_INNER.indices(at)),
            (tables[x][3](at["N"], 0) for x in "HW"),
        )
        return converted(value / (rows * columns) if is_average else value, data.dtype)

    return stage(layout.shape(extents), element, operands.name)


@roles()
def roi_align_nchw(
    data: Tensor,
    rois: Tensor,
    pooled_size: Any,
    spatial_scale: float,
    mode: Any,
    sample_ratio: int = -1,
) -> Tensor:
    """Each region cut into `pooled_size` bins, of which each is the "avg" or "max" of samples.

    `rois` is (regions, 5) of (image, left, top, right, bottom), which `spatial_scale` turns into
    pixels; a region is at least one pixel wide. A bin has `sample_ratio` bilinear samples each way,
    or by default one for each pixel. A sample more than a pixel outside the image is 0. `mode` may
    also be bytes, or 0 and 1.
    """
    operands = Operands("roi_align_nchw", data=data, rois=rois)
    return _roi_align(operands, "NCHW", pooled_size, spatial_scale, mode, sample_ratio)


@roles()
def roi_align_nhwc(
    data: Tensor,
    rois: Tensor,
    pooled_size: Any,
    spatial_scale: float,
    mode: Any,
    sample_ratio: int = -1,
) -> Tensor:
    """`roi_align_nchw` for NHWC data."""
    operands = Operands("roi_align_nhwc", data=data, rois=rois)
    return _roi_align(operands, "NHWC", pooled_size, spatial_scale, mode, sample_ratio)


@roles()
def roi_pool_nchw(data: Tensor, rois: Tensor, pooled_size: Any, spatial_scale: float) -> Tensor:
    """The greatest pixel in each of `pooled_size` bins of each region, or 0 if there is none.

    `rois` is (regions, 5) of (image, left, top, right, bottom). The corners are multiplied by
    `spatial_scale` and rounded to pixels, with ties away from zero, and both belong to the region.
    """
    operands = Operands("roi_pool_nchw", data=data, rois=rois)
    layout, given, extents = _read_regions(operands, "NCHW", pooled_size)
    dtype, source = working_dtype(rois.dtype), _channels_last(data, layout, given)

    def bins(letter: str) -> Any:
        """The first pixel of each bin, and the one after its last."""

        def ends(roi: Var, position: Var) -> list[Expr]:
            low, high = (
                as_index(
                    rounded_away(rois(roi, _FIELDS[letter] + n).astype(dtype) * spatial_scale)
                ).astype(INT64)
                for n in (0, 2)
            )
            size, count = te.max(high - low + 1, 1), extents[letter]
            offsets = size * position // count, (size * (position + 1) + (count - 1)) // count
            return [clamped(low + each, given[letter] + 1).astype(INT32) for each in offsets]

        return te.compute([extents["N"], extents[letter]], ends, f"roi_bins_{letter}")

    tables = {letter: bins(letter) for letter in "HW"}

    def spans(at: Named) -> list[tuple[Expr, Expr]]:
        return [(x(at["N"], at[n]), y(at["N"], at[n])) for n, (x, y) in tables.items()]

    def fold(indices: list[Var]) -> Any:
        at = _INNER.position(indices)
        axes = [
            te.reduce_axis(span, name) for span, name in zip(spans(at), ("rh", "rw"), strict=True)
        ]
        return te.max(source(rois(at["N"], 0).astype(INT32), *axes, at["C"]), axes)

    greatest = stage(_INNER.shape(extents), fold, "roi_pool_max", "pool,roi_pool")

    def element(indices: list[Var]) -> Expr:
        at = layout.position(indices)
        has_pixels = all_of(first < last for first, last in spans(at))
        return select(has_pixels, greatest(_INNER.indices(at)), cast(0, data.dtype))

    return stage(layout.shape(extents), element, operands.name)
