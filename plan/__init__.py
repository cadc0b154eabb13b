"""How one kernel runs: plans, the moves between them, their cost and the search."""
