"""The peers: for each row, a function of its arrays that returns calls by name.

The first call is the reference. One named "reference" is that alone, and is not timed.
"""

import numba

compiled = numba.njit(fastmath=True, error_model="numpy", cache=True)
