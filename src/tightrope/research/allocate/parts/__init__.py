"""The parts that the published policies share: their steps, their needs, and the constants that they assume.

In their docstrings, round t has the allocation x_t, the cost f_t with gradient d_t at x_t, and the excesses g_t
with Jacobian J_t at x_t. T is the horizon, R the domain's diameter, and Proj the projection on the domain.
"""
