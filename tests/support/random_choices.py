"""Decisions of the planner that stray from the defaults."""

import random

from tilewright.graph.choices import Choices


class RandomChoices(Choices):
    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)

    def pick(self, name, default, others=()):
        options = [default, *others]
        self.given[name] = self.random.choice(options) if self.random.random() < 0.4 else default
        return super().pick(name, default, options)
