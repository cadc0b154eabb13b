"""The reference evaluator. It uses NumPy and `ir.semantics`, and no schedule."""
