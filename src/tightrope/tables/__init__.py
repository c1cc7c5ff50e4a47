"""Tables as users have them, turned into the flat rows of numbers that kernels read."""
