"""Each example in docs/schedules.md prints the text below it. Running this file rewrites that."""

import contextlib
import io
import re
from pathlib import Path

import numpy as np

import tilewright as tw
from support.evaluation import ints

PAGE = Path(__file__).parents[2] / "docs" / "schedules.md"
EXAMPLE = re.compile(r"```python\n((?:(?!```).*\n)*)```(?:\n\n```text\n(?:(?!```).*\n)*```)?")


def refreshed(text, after_each=lambda names: None):
    names = {}

    def run(match):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(match[1], names)
        after_each(names)
        output = f"\n\n```text\n{printed.getvalue()}```" if printed.getvalue() else ""
        return f"```python\n{match[1]}```{output}"

    return EXAMPLE.sub(run, text)


def check_answer(names):
    if "s" not in names:
        return
    s = names.pop("s")
    states = {y for x in s.stages for y in getattr(x.op, "state_placeholder", ())}
    inputs = [x.op.output(0) for x in s.stages if isinstance(x.op, tw.te.PlaceholderOp)]
    inputs = [tensor for tensor in inputs if tensor not in states]
    outputs = [op.output(0) for op in s.outputs]
    arrays = [ints(*map(int, x.shape)).astype(x.dtype) for x in inputs]
    want = tw.evaluate(inputs, outputs)(*arrays)
    got = [np.zeros_like(each) for each in want]
    tw.build(s, [*inputs, *outputs])(*arrays, *got)
    for one, other in zip(got, want, strict=True):
        np.testing.assert_array_equal(one, other)


def test_the_examples_print_what_the_page_shows_and_compute_the_right_answer():
    text = PAGE.read_text()
    assert refreshed(text, check_answer) == text, "run PYTHONPATH=tests python " + __file__


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text()))
