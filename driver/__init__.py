"""From schedules to callable kernels.

The modules here compile, and define the kernels that result, whose pickles name these modules.
Every other job has a package.
"""

from .build import build, lower

__all__ = ["build", "lower"]
