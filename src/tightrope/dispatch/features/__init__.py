"""A job's context as numbers that a model can use."""
