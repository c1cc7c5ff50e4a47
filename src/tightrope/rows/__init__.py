"""How the values of a row, or of a batch of columns, become numbers. Nothing here imports Numba."""
