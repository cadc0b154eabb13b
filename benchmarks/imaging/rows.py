"""The pipelines' data and tolerances."""

from __future__ import annotations

from ..custom.rows import ROWS as CUSTOM_ROWS
from ..row import Row, photo
from . import pipelines

_SMALL = dict(h=22, w=38)

ROWS = [
    Row(pipelines.blur, _SMALL, photo, lambda p: [p >> 2], absolute=0),
    *(row for row in CUSTOM_ROWS if row.name in ("harris", "unsharp")),
    Row(pipelines.stencil_chain, _SMALL | dict(stages=2), photo, absolute=0),
    Row(pipelines.pyramid_blend, _SMALL | dict(levels=2), photo, relative=1e-5),
    # A fused multiply-add can move a pixel to the next entry of the table.
    Row(pipelines.local_laplacian, _SMALL | dict(levels=2), photo, relative=2e-3),
    Row(pipelines.camera_pipe, _SMALL, photo, lambda raw: [raw >> 5], absolute=1),
    Row(pipelines.sharpen_rgb, _SMALL, photo, absolute=0),
    Row(pipelines.rgb_to_yuv420, _SMALL, photo, absolute=0),
    *(row for row in CUSTOM_ROWS if row.name in ("bilateral_grid", "max_filter")),
    Row(pipelines.non_local_means, _SMALL | dict(patch=3, search=3), photo, relative=1e-4),
]
