"""Recursive filters, resampling and correlation."""

from tilewright import te


def biquad_bank(n=40_000, bands=32):
    """One signal through a biquad for each band. A row of `K` is b0, b1, b2, a1, a2."""
    X, K = te.placeholder((n,), name="X"), te.placeholder((bands, 5), name="K")
    Y = te.placeholder((n, bands), name="Y")

    def start(t, b):
        second = K[b, 0] * X[1] + K[b, 1] * X[0] - K[b, 3] * K[b, 0] * X[0]
        return te.if_then_else(t == 0, K[b, 0] * X[0], second)

    def step(t, b):
        fed = K[b, 0] * X[t] + K[b, 1] * X[t - 1] + K[b, 2] * X[t - 2]
        return fed - K[b, 4] * Y[t - 2, b] - K[b, 3] * Y[t - 1, b]

    return [X, K, te.scan(te.compute((2, bands), start), te.compute(Y.shape, step), Y)]


def polyphase_resample(n=300_000, up=3, down=2, taps=96):
    """scipy.signal.upfirdn, cut to as long a time as its input."""
    X, H = te.placeholder((n,), name="X"), te.placeholder((taps,), name="H")
    k = te.reduce_axis((0, taps // up), "k")

    def point(i):
        newest, phase = i * down // up, i * down % up
        sample = te.if_then_else(newest >= k, X[newest - k], 0.0)
        return te.sum(H[phase + up * k] * sample, axis=k)

    return [X, H, te.compute((n * up // down,), point, "Y")]


def autocorrelation(frames=400, length=1024, lags=64):
    X = te.placeholder((frames, length), name="X")

    def point(f, lag):
        k = te.reduce_axis((0, length - lag), "k")
        return te.sum(X[f, k] * X[f, k + lag], axis=k)

    return [X, te.compute((frames, lags), point, "R")]
