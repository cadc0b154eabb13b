"""Fast kernels with no schedule written: compile, constants and jit."""

import numpy as np

import tilewright as tw
from tilewright import te, topi

random = np.random.default_rng(0)

# The planner goes by structure, so distances between points are scheduled as a matrix product is,
# although nothing here multiplies one input by the other. The number of points is left open.
count = te.var("count")
points = te.placeholder((count, 24), name="points")
centres = te.placeholder((100, 24), name="centres")
k = te.reduce_axis((0, 24), name="k")
distances = te.compute(
    (count, 100), lambda i, j: te.sum(te.abs(points[i, k] - centres[j, k]), axis=k), "distances"
)
nearest = topi.argmin(distances, axis=1)

# A list of outputs gives a tuple of new arrays, whose shapes follow from the inputs.
assign = tw.compile([points, centres], [distances, nearest])
some, fixed = (random.integers(0, 99, (rows, 24)).astype("float32") for rows in (37, 100))
wanted = np.abs(some[:, None] - fixed).sum(axis=2)
found, labels = assign(some, fixed)
np.testing.assert_array_equal(found, wanted)
np.testing.assert_array_equal(labels, wanted.argmin(axis=1))

# What was chosen is an ordinary schedule. This code rebuilds it, as a start for your own.
print(tw.auto_schedule(distances).to_python())

# An input that never changes can be a constant. It is packed now, and not at each call.
classify = tw.compile([points], nearest, constants={centres: fixed})
classify(some[:5], out=labels[:5])
np.testing.assert_array_equal(labels, wanted.argmin(axis=1))


# jit traces a function for the shapes that it is called on. The product, the bias and the
# activation become one pass over the result.
@tw.jit
def layer(x, weight, bias):
    return topi.nn.relu(topi.nn.dense(x, weight, bias))


bias = np.full(100, -60_000, "float32")
np.testing.assert_array_equal(layer(some, fixed, bias), np.maximum(some @ fixed.T + bias, 0))
