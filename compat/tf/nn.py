"""The layers of neural networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import te, topi
from ...ir.operators import cast
from ...ir.tensor import Tensor
from ...topi.image.morphology import dilation
from ...topi.nn.sliding_sum import convolve
from ...topi.operands import Operands
from ...topi.stages import accumulator, stage
from ...topi.summation import count_of
from .image import ResizeBilinear
from .registry import Indices, define, op
from .windows import layout_for, pad_sides, sliding, steps

Ints = Sequence[int]
_LSTM_OUTPUTS = "i cs f o ci co h"
_NORM_OUTPUTS = "y batch_mean batch_variance reserve_space_1 reserve_space_2"


@op()
def Relu(features: Tensor) -> Any:
    return topi.nn.relu(features)


@op()
def Relu6(features: Tensor) -> Any:
    return topi.clip(features, 0, 6)


@op()
def LeakyRelu(features: Tensor, alpha: float = 0.2) -> Any:
    operands = Operands("LeakyRelu", features=features)
    operands.floats("features")
    # TensorFlow keeps float attributes in float32.
    slope: Any = cast(operands.constants("alpha", alpha, 1)[0], "float32")
    return topi.nn.leaky_relu(features, slope)


@op()
def Elu(features: Tensor) -> Any:
    return topi.nn.elu(features)


@op()
def Selu(features: Tensor) -> Any:
    return topi.nn.selu(features)


@op()
def Softplus(features: Tensor) -> Any:
    return topi.nn.softplus(features)


@op()
def Softsign(features: Tensor) -> Any:
    return topi.nn.softsign(features)


@op()
def Softmax(logits: Tensor) -> Tensor:
    return topi.nn.softmax(logits)


@op()
def LogSoftmax(logits: Tensor) -> Tensor:
    return topi.nn.log_softmax(logits)


@op(outputs="loss backprop")
def SoftmaxCrossEntropyWithLogits(features: Tensor, labels: Tensor) -> Any:
    operands = Operands("SoftmaxCrossEntropyWithLogits", features=features, labels=labels)
    shape = operands.broadcast("features and labels", *map(operands.floats, operands.tensors))
    return topi.nn.softmax_cross_entropy(*(topi.broadcast_to(x, shape) for x in (features, labels)))


@op(outputs="loss backprop")
def SparseSoftmaxCrossEntropyWithLogits(features: Tensor, labels: Indices) -> Any:
    Operands("SparseSoftmaxCrossEntropyWithLogits", labels=labels).integers("labels", 1)
    return topi.nn.softmax_cross_entropy(features, labels)


def channel_axis(operands: Operands, argument: str, data_format: str) -> int:
    operands.choice("data_format", data_format, ("NHWC", "NCHW", "NDHWC", "NCDHW"))
    rank = len(operands.shape(argument))
    if rank < 2:
        raise operands.refuse(f"{argument} must have at least 2 dimensions")
    return 1 if data_format[1] == "C" else rank - 1


@op()
def BiasAdd(value: Tensor, bias: Tensor, data_format: str = "NHWC") -> Any:
    operands = Operands("BiasAdd", value=value, bias=bias)
    axis = channel_axis(operands, "value", data_format)
    operands.expect("bias", [operands.shape("value")[axis]])
    return topi.add(value, topi.reshape(bias, [*bias.shape, *[1] * (value.ndim - 1 - axis)]))


@op()
def BiasAddV1(value: Tensor, bias: Tensor) -> Any:
    return BiasAdd(value, bias)


def _convolution(operands: Operands, count: int, data_format: str, *attributes: Any) -> Tensor:
    layout, letters = layout_for(operands, data_format, count), "DHW"[-count:]
    *taps, inputs, _ = operands.shape("filter", count + 2)
    channels = operands.shape("input", count + 2)[layout.index("C")]
    is_known = isinstance(channels, int) and isinstance(inputs, int) and inputs > 0
    groups = max(channels // inputs, 1) if is_known else 1
    window = sliding(operands, layout, taps, *attributes)
    return convolve(operands, letters, (layout, f"{letters}IO"), window, groups, None)


@op()
def Conv2D(
    input: Tensor,
    filter: Tensor,
    strides: Ints,
    padding: str,
    use_cudnn_on_gpu: bool = True,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = (1, 1, 1, 1),
) -> Tensor:
    operands = Operands("Conv2D", input=input, filter=filter)
    return _convolution(operands, 2, data_format, strides, padding, dilations, explicit_paddings)


@op()
def Conv3D(
    input: Tensor,
    filter: Tensor,
    strides: Ints,
    padding: str,
    data_format: str = "NDHWC",
    dilations: Ints = (1, 1, 1, 1, 1),
) -> Tensor:
    operands = Operands("Conv3D", input=input, filter=filter)
    return _convolution(operands, 3, data_format, strides, padding, dilations)


@op()
def DepthwiseConv2dNative(
    input: Tensor,
    filter: Tensor,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = (1, 1, 1, 1),
) -> Tensor:
    operands = Operands("DepthwiseConv2dNative", input=input, filter=filter)
    layout, taps = layout_for(operands, data_format, 2), operands.shape("filter", 4)[:2]
    window = sliding(operands, layout, taps, strides, padding, dilations, explicit_paddings)
    if layout == "NHWC":
        return topi.nn.depthwise_conv2d_nhwc(input, filter, *window)
    return topi.nn.depthwise_conv2d_nchw(input, topi.transpose(filter, [2, 3, 0, 1]), *window)


@op()
def FusedPadConv2D(
    input: Tensor, paddings: Any, filter: Tensor, mode: str, strides: Ints, padding: str
) -> Tensor:
    sides = pad_sides(Operands("FusedPadConv2D", input=input), paddings, 4)
    return Conv2D(topi.nn.mirror_pad(input, *sides, mode), filter, strides, padding)


@op()
def FusedResizeAndPadConv2D(
    input: Tensor,
    size: Ints,
    paddings: Any,
    filter: Tensor,
    mode: str,
    strides: Ints,
    padding: str,
    resize_align_corners: bool = False,
) -> Tensor:
    resized = topi.cast(ResizeBilinear(input, size, resize_align_corners), input.dtype)
    return FusedPadConv2D(resized, paddings, filter, mode, strides, padding)


@op()
def Dilation2D(input: Tensor, filter: Tensor, strides: Ints, rates: Ints, padding: str) -> Tensor:
    operands = Operands("Dilation2D", input=input, filter=filter)
    window = sliding(operands, "NHWC", operands.shape("filter", 3)[:2], strides, padding, rates)
    return dilation(operands, "NHWC", None, *window, skips_padding=True)


def pool_window(
    operands: Operands, layout: str, ksize: Ints, strides: Ints, padding: str, explicit: Ints = ()
) -> tuple[Any, Any, Any, Any]:
    """The kernel, the stride, the dilation and the padding that TOPI's pooling takes."""
    taps = steps(operands, "ksize", ksize, layout)
    jumps, widths, gaps = sliding(operands, layout, taps, strides, padding, None, explicit)
    return taps, jumps, gaps, widths


def _pool(name: str, data: Tensor, count: int, data_format: str, *attributes: Any) -> Tensor:
    operands = Operands(name, input=data)
    layout = layout_for(operands, data_format, count)
    pool = topi.nn.pool2d if count == 2 else topi.nn.pool3d
    window = pool_window(operands, layout, *attributes)
    return pool(data, *window, name[:3].lower(), False, layout, False)


@op()
def AvgPool(
    value: Tensor, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC"
) -> Tensor:
    return _pool("AvgPool", value, 2, data_format, ksize, strides, padding)


@op()
def AvgPool3D(
    input: Tensor, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC"
) -> Tensor:
    return _pool("AvgPool3D", input, 3, data_format, ksize, strides, padding)


@op()
def MaxPool(
    input: Tensor,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Tensor:
    operands = Operands("MaxPool", input=input)
    taps = operands.counts("ksize", ksize, 4)
    if data_format == "NHWC" and taps[3] > 1:
        # A window over channels is one over the last dimension of a volume.
        operands.shape("input", 4)
        jumps = operands.counts("strides", strides, 4)
        volume = MaxPool3D(topi.expand_dims(input, 4), [*taps, 1], [*jumps, 1], padding)
        return topi.squeeze(volume, [4])
    return _pool("MaxPool", input, 2, data_format, ksize, strides, padding, explicit_paddings)


@op()
def MaxPoolV2(
    input: Tensor, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC"
) -> Tensor:
    return MaxPool(input, ksize, strides, padding, (), data_format)


@op()
def MaxPool3D(
    input: Tensor, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC"
) -> Tensor:
    return _pool("MaxPool3D", input, 3, data_format, ksize, strides, padding)


@op(outputs="output argmax")
def MaxPoolWithArgmax(
    input: Tensor,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: Any = "int64",
    include_batch_in_index: bool = False,
) -> Any:
    operands = Operands("MaxPoolWithArgmax", input=input)
    taps, jumps, _, widths = pool_window(operands, "NHWC", ksize, strides, padding)
    values, places = topi.nn.pool_argmax(input, taps, jumps, widths, "NHWC", include_batch_in_index)
    operands.fits("a position", count_of(input.shape[not include_batch_in_index :]) - 1, Targmax)
    return values, topi.cast(places, Targmax)


@op()
def LRN(
    input: Tensor, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    operands = Operands("LRN", input=input)
    operands.shape("input", 4)
    size = 2 * operands.count("depth_radius", depth_radius, 0) + 1
    bias, alpha, beta = operands.constants("bias, alpha and beta", [bias, alpha, beta])
    return topi.nn.lrn(input, size, 3, alpha * size, beta, bias)


@op(outputs=_NORM_OUTPUTS)
def FusedBatchNorm(
    x: Tensor,
    scale: Indices,
    offset: Indices,
    mean: Indices,
    variance: Indices,
    epsilon: float = 0.0001,
    exponential_avg_factor: float = 1,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> Any:
    operands = Operands("FusedBatchNorm", x=x, scale=scale, mean=mean, variance=variance)
    axis, dtype = channel_axis(operands, "x", data_format), accumulator(x.dtype)
    if not is_training:
        y, *moments = topi.nn.batch_norm(x, scale, offset, mean, variance, axis, epsilon)
        return [y, *moments, *map(topi.identity, moments)]
    zeros = topi.full(scale.shape, dtype, 0)
    y, *moments = topi.nn.batch_norm(
        x, scale, offset, zeros, zeros, axis, epsilon, None, None, True, 1
    )
    count = cast(count_of([extent for n, extent in enumerate(x.shape) if n != axis]), dtype)
    (rate,) = operands.constants("exponential_avg_factor", exponential_avg_factor, 1)

    def moved(argument: str, new: Tensor, factor: Any) -> Tensor:
        # At a rate of 1 the old moments are not read, and may be empty.
        if rate == 1:
            return stage(new.shape, lambda i: new(i) * factor, f"batch_{argument}")
        old = operands.tensors[argument]
        shape = operands.expect(argument, operands.shape("scale"))
        return stage(
            shape, lambda i: (1 - rate) * old(i) + rate * factor * new(i), f"batch_{argument}"
        )

    unbiased = count / te.max(count - 1, 1)
    return [y, moved("mean", moments[0], 1), moved("variance", moments[1], unbiased), *moments]


define("FusedBatchNormV2", FusedBatchNorm, outputs=_NORM_OUTPUTS)


@op(outputs=f"{_NORM_OUTPUTS} reserve_space_3")
def FusedBatchNormV3(
    x: Tensor,
    scale: Indices,
    offset: Indices,
    mean: Indices,
    variance: Indices,
    epsilon: float = 0.0001,
    exponential_avg_factor: float = 1,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> Any:
    attributes = epsilon, exponential_avg_factor, data_format, is_training
    results = FusedBatchNorm(x, scale, offset, mean, variance, *attributes)
    return [*results, topi.full((), accumulator(x.dtype), 0)]


@op(outputs=_LSTM_OUTPUTS)
def LSTMBlockCell(
    x: Tensor,
    cs_prev: Tensor,
    h_prev: Tensor,
    w: Tensor,
    wci: Tensor,
    wcf: Tensor,
    wco: Tensor,
    b: Tensor,
    forget_bias: float = 1,
    cell_clip: float = 3,
    use_peephole: bool = False,
) -> Any:
    peepholes = [wci, wcf, wco] if use_peephole else None
    return topi.nn.lstm_cell(x, cs_prev, h_prev, w, b, peepholes, forget_bias, cell_clip, "IGFO")


@op(outputs=_LSTM_OUTPUTS)
def BlockLSTM(
    seq_len_max: Indices,
    x: Tensor,
    cs_prev: Tensor,
    h_prev: Tensor,
    w: Tensor,
    wci: Tensor,
    wcf: Tensor,
    wco: Tensor,
    b: Tensor,
    forget_bias: float = 1,
    cell_clip: float = 3,
    use_peephole: bool = False,
) -> Any:
    attributes = [wci, wcf, wco] if use_peephole else None, forget_bias, cell_clip
    return topi.nn.lstm_cells(x, cs_prev, h_prev, w, b, *attributes, "IGFO", seq_len_max)


@op(outputs=_LSTM_OUTPUTS)
def BlockLSTMV2(
    seq_len_max: Indices,
    x: Tensor,
    cs_prev: Tensor,
    h_prev: Tensor,
    w: Tensor,
    wci: Tensor,
    wcf: Tensor,
    wco: Tensor,
    b: Tensor,
    cell_clip: float = 0,
    use_peephole: bool = False,
) -> Any:
    attributes = [wci, wcf, wco] if use_peephole else None, 0, cell_clip
    return topi.nn.lstm_cells(x, cs_prev, h_prev, w, b, *attributes, "IFGO", seq_len_max)


@op(outputs="r u c h")
def GRUBlockCell(
    x: Tensor, h_prev: Tensor, w_ru: Tensor, w_c: Tensor, b_ru: Tensor, b_c: Tensor
) -> Any:
    return topi.nn.gru_cell(x, h_prev, w_ru, w_c, b_ru, b_c)
