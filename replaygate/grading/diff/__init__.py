"""Compare two runs without a model: side effects, answers and the first divergence."""
