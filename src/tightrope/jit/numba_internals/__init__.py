"""All that reaches into Numba's private parts."""
