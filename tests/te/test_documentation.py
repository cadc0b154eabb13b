import re
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "auto_scheduling.md",
        "spirv_operations.md",
        "expressions.md",
        "loops.md",
        "networks.md",
        "operators.md",
        "gradients.md",
        "popops.md",
        "tensorize.md",
    ],
)
def test_examples_run_and_check_their_numbers(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    assert "assert " in code
    exec(compile(code, page, "exec"), {})
