"""A kernel needs no room on its caller's stack."""

from support.runtime_kernels import in_new_interpreter

PROGRAM = """if True:
    import threading
    import numpy as np
    import tilewright as tw
    from tilewright import te
    from tilewright.te import tir

    # Eight buffers of 32 KB are alive at once, and a Python function is called among them.
    tw.register_func("copy", lambda source, target: target.copyfrom(source))
    A = te.placeholder((8192,))
    parts = [te.compute(A.shape, lambda i: A[i] + n) for n in range(7)]
    parts.append(te.extern(A.shape, [A], lambda x, y: tir.call_packed("copy", x[0], y[0])))
    B = te.compute(A.shape, lambda i: sum(part[i] for part in parts))
    module = tw.build(te.create_schedule(B.op), [A, B])
    a = np.arange(8192, dtype="float32")
    module(a, np.empty_like(a))

    def run():
        for _ in range(3):
            b = np.empty_like(a)
            module(a, b)
            print((b == 8 * a + 21).all())

    for size in (32 << 10, 128 << 10, 4 << 20):
        threading.stack_size(size)
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
"""


def test_a_kernel_with_large_frames_runs_on_any_thread():
    assert in_new_interpreter(PROGRAM).split() == ["True"] * 9


def test_a_thread_with_a_small_stack_can_compile():
    code = """if True:
        import threading
        import numpy as np
        import tilewright as tw
        from tilewright import topi

        def run():
            x = np.ones((2, 1, 32, 16), "float32")
            print(tw.jit(lambda x: topi.nn.attention(x, x, x))(x).mean())
            print(topi.sort(np.int32([3, 1, 2])))  # isl proves its indices safe
            print(tw.cuda(0).exist in (False, True))

        threading.stack_size(32 << 10)
        threading.Thread(target=run).start()
    """
    assert in_new_interpreter(code).splitlines() == ["1.0", "[1 2 3]", "True"]
