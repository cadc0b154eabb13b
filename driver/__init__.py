"""From schedules to callable kernels.

The modules here compile, and define the kernels that result, whose pickles name these modules.
Every other job has a package.
"""

from . import hooks
from .build import build, lower

__all__ = ["build", "lower"]


@hooks.profilers.provided_by
def _profilers() -> object:
    from .profiling import profile

    return profile
