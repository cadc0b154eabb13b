"""The reducers, externs and intrinsics of drawn programs. Reducers but `affine` commute."""

from tilewright import te, tir

__all__ = [
    "affine",
    "argmax",
    "product_intrinsic",
    "reverse_rows",
    "running_max",
    "sum_and_max",
    "xor",
]


def _larger(x, y):
    keep = te.any(x[1] > y[1], te.all(x[1] == y[1], x[0] >= y[0]))
    return tir.Select(keep, x[0], y[0]), tir.Select(keep, x[1], y[1])


argmax = te.comm_reducer(_larger, lambda i, v: (tir.const(-1, i), te.min_value(v)))
sum_and_max = te.comm_reducer(
    lambda x, y: (x[0] + y[0], te.max(x[1], y[1])), lambda a, b: (tir.const(0, a), te.min_value(b))
)
xor = te.comm_reducer(lambda x, y: x ^ y, lambda dtype: tir.const(0, dtype))


def _size(buffer):
    size = 1
    for extent in buffer.shape:
        size = size * extent
    return size


def reverse_rows(kind):
    def body(ins, outs):
        builder = tir.ir_builder.create()
        source, target = builder.buffer_ptr(ins[0]), builder.buffer_ptr(outs[0])
        with builder.for_range(0, _size(ins[0]), kind=kind) as i:
            target[i] = source[_size(ins[0]) - 1 - i]
        return builder.get()

    return body


def running_max(ins, outs):
    builder = tir.ir_builder.create()
    source, target = builder.buffer_ptr(ins[0]), builder.buffer_ptr(outs[0])
    best = builder.allocate(ins[0].dtype, 1, scope="local")
    best[0] = tir.const(0, ins[0].dtype)
    with builder.for_range(0, _size(ins[0])) as i:
        best[0] = te.max(best[0], source[i])
        target[i] = best[0]
    return builder.get()


def product_intrinsic(rows, columns, depth, dtype):
    a, b = te.placeholder((rows, depth), dtype), te.placeholder((depth, columns), dtype)
    k = te.reduce_axis((0, depth))
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], k))

    def statement(buffers, resets, updates):
        builder = tir.ir_builder.create()
        left, right, out = map(builder.buffer_ptr, buffers)
        with builder.for_range(0, rows) as i, builder.for_range(0, columns) as j:
            if resets:
                out[i, j] = tir.const(0, dtype)
            for step in range(depth * updates):
                out[i, j] += left[i, step] * right[step, j]
        return builder.get()

    def statements(ins, outs):
        return [statement([*ins, *outs], *x) for x in ((True, True), (True, False), (False, True))]

    binds = {
        x: tir.decl_buffer(x.shape, dtype, strides=[te.var(), te.var()], offset_factor=1)
        for x in (a, b, c)
    }
    return te.decl_tensor_intrin(c.op, statements, binds=binds)


# Associative, but not commutative: the composition of the maps x * a + b.
affine = te.comm_reducer(
    lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]),
    lambda a, b: (te.const(1, a), te.const(0, b)),
    "affine",
)
