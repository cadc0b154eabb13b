"""Programs as source text, so that each has globals of its own."""

import numpy as np

X = np.float32([1, 2, 3])
PRELUDE = """
import array, collections, contextvars, dataclasses, enum, functools, itertools, logging, math
import operator, os, random, sys, threading, time, types, weakref
import numpy as np
import tilewright as tw
from tilewright import te, topi
class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)
"""


def program(source):
    names = {"__name__": "user"}
    exec(PRELUDE + source, names)
    return names
