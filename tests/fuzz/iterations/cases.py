"""Drawing the loop and the schedule that a seed stands for, judging them, and shrinking them."""

import re
import traceback

import tilewright as tw
from tilewright import te

from ..checks import OTHER_PROCESSORS
from ..outcomes import Outcome, summary
from ..script import as_program
from .checks import check_unrolled
from .drawing import MOST_STEPS, LoopScript, draw_loops
from .gradients import check_gradients
from .schedules import CpuLoopScheduler, GpuLoopScheduler

MODES = ("default", "tuned", "by hand", "by hand")


def mode_of(seed):
    return MODES[seed % len(MODES)]


def _checks(script, mode):
    """The costly checks are taken in turns."""
    checks = ["rotated"] * script.chance(0.6) + ["kernels"] * script.chance(0.3)
    # A tuner's tiles for sizes that it does not know can be too large to interpret.
    if script.is_large or (mode == "tuned" and "data[n" in as_program(script.lines)):
        return [*checks, "native"]
    extra = script.pick(
        {"early": 4, "native": 3, "final": 2, "replay": 0.5, OTHER_PROCESSORS[1]: 0.5}
    )
    return list(dict.fromkeys([*checks, "early", extra]))


def draw(script, seed, target="llvm"):
    """Run the lines that define the program and its schedule. Returns the line that checks them."""
    arguments, mode = draw_loops(script), mode_of(seed)
    if script.chance(0.15) and not script.is_large:
        check_unrolled(script.values, as_program(script.lines), MOST_STEPS)
    if seed % 5 == 0 and not script.is_large:
        compiled_for = target if seed % 4 == 0 else None
        check_gradients(script.values, as_program(script.lines), MOST_STEPS, seed, compiled_for)
    tensors = [x for x in arguments if isinstance(script.values[x], te.Tensor) and x[0] == "A"]
    fixed = [x for x in tensors if not any(n.variables for n in script.values[x].shape)]
    chosen = [x for x in fixed if script.chance(0.6)] if script.chance(0.08) else []
    constants, checks = f"[{', '.join(chosen)}]", _checks(script, mode)
    if mode == "by hand":
        script.run("s = te.create_schedule([x.op for x in outputs])")
        (CpuLoopScheduler if target == "llvm" else GpuLoopScheduler)(script, arguments).draw()
        if re.search(r"(factor|nparts)=c", as_program(script.lines)):
            script.run("counts = []")  # a split needs it to be positive
    else:
        settings = script.pick([1, 2]), seed if mode == "tuned" else None, script.chance(0.6)
        script.run(f"s = planned(outputs, {target!r}, *{settings}, {constants})")
    return f"check(s, arguments, data, layouts, counts, {constants}, {checks}, {target!r})"


def program(seed, target="llvm"):
    script = LoopScript(seed)
    last = draw(script, seed, target)
    return as_program([*script.lines, last])


def _simpler(line):
    """What might stand for a line: nothing, or one of the tensors that it reads."""
    yield []
    if found := re.match(r"(\s*T\d+ = )(.*)", line):
        for name in dict.fromkeys(re.findall(r"\b[TSL]\d+(?=\[|,)", found[2])):
            yield [found[1] + name]


def shrink(lines, reason):
    lines = "\n".join(lines).splitlines()
    for place in reversed(range(len(lines))):
        for instead in _simpler(lines[place]):
            fewer = [*lines[:place], *instead, *lines[place + 1 :]]
            try:
                exec(as_program(fewer), {})
            except Exception as error:
                if summary(error) == reason:
                    lines = fewer
                    break
    return lines


def judge(seed, target="llvm", shrinks=False):
    """Only a schedule by hand may be refused. A tuner's candidate may be too large."""
    script = LoopScript(seed)
    try:
        script.run(draw(script, seed, target))
    except Exception as error:
        may_refuse = mode_of(seed) == "by hand" or "the limit is" in str(error)
        verdict = "refused" if isinstance(error, tw.ScheduleError) and may_refuse else "failed"
        lines = shrink(script.lines, summary(error)) if shrinks else script.lines
        details = f"{as_program(lines)}\n{''.join(traceback.format_exception(error, limit=-5))}"
        return Outcome(seed, verdict, summary(error), details)
    return Outcome(seed, "passed")
