"""Drawing the pair that a seed stands for, judging it, and shrinking a failure."""

import traceback

import tilewright as tw

from .checks import OTHER_PROCESSORS, check
from .computations import draw_computation
from .cpu_schedules import CpuScheduler
from .gpu_tilings import gpu_scheduler
from .outcomes import Outcome, summary
from .script import Script, as_program

SCHEDULERS = {"llvm": CpuScheduler, "cuda": gpu_scheduler, "vulkan": gpu_scheduler}


def draw(seed, target="llvm"):
    """The script, its scheduler, and the error that ended the drawing, if one did."""
    script, scheduler = Script(seed), None
    try:
        scheduler = SCHEDULERS[target](script, draw_computation(script))
        scheduler.draw()
    except Exception as error:
        return script, scheduler, error
    return script, scheduler, None


def _error_of(values, checks, target):
    try:
        check(*(values[x] for x in ("s", "arguments", "data", "layouts")), checks, target)
    except Exception as error:
        return error
    return None


def checks_for(script, seed):
    """The costly checks are taken in turns: LLVM alone takes as long as all the rest."""
    apart = ("kernels",) if seed % 5 < 2 else ()
    apart += ("views",) if seed % 7 == 6 else ()
    if script.is_large:
        return ("native", *apart)
    extras = {1: "replay", 3: OTHER_PROCESSORS[0], 5: OTHER_PROCESSORS[1]}
    extra = extras.get(seed % 12) if seed % 2 else "native"
    return ("early", "final", *([extra] if extra else []), *apart)


def reproducer(lines, checks, target):
    return as_program([*lines, f"check(s, arguments, data, layouts, {checks}, {target!r})"])


def program(seed, target="llvm"):
    script = draw(seed, target)[0]
    return reproducer(script.lines, checks_for(script, seed), target)


def shrink(lines, reason, checks, target):
    """Drop each line without which the program still fails for the same reason."""
    for place in reversed(range(len(lines))):
        fewer, values = lines[:place] + lines[place + 1 :], {}
        try:
            exec(as_program(fewer), values)
        except Exception as failure:
            error = failure
        else:
            error = _error_of(values, checks, target)
        if error is not None and summary(error) == reason:
            lines = fewer
    return lines


def judge(seed, target="llvm"):
    script, scheduler, error = draw(seed, target)
    checks = checks_for(script, seed)
    if error is None:
        error = _error_of(script.values, checks, target)
    outcome = Outcome(seed, "passed")
    if scheduler is not None:
        outcome = outcome._replace(
            reckless=scheduler.reckless,
            steps=len(scheduler.s.steps),
            refused_steps=tuple(map(summary, scheduler.refused_steps)),
        )
    if error is None:
        return outcome
    if isinstance(error, tw.ScheduleError):
        details = f"{reproducer(script.lines, checks, target)}\n{error}"
        return outcome._replace(verdict="refused", reason=summary(error), details=details)
    program = reproducer(shrink(script.lines, summary(error), checks, target), checks, target)
    details = f"{program}\n{''.join(traceback.format_exception(error, limit=-5))}"
    return outcome._replace(verdict="failed", reason=summary(error), details=details)
