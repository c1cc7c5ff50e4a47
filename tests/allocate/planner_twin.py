"""Allocate's `auto` in plain NumPy: on a box, with no season, overdraft or carry, for up to 128 rounds."""

import numpy as np


class Forecaster:
    """Every number of the row at once."""

    def __init__(self, first):
        self.mean = self.last = self.before = self.short = self.low = self.high = first
        self.variance, self.count = 0 * first, 1
        self.gram, self.moments = np.zeros((len(first), 3, 3)), np.zeros((len(first), 3))
        self.weights = np.tile([0.5, 0, 0], (len(first), 1))
        self.trust = np.zeros(2)

    def regressors(self):
        return np.column_stack([self.last, self.before, self.short]) - self.mean[:, None]

    def lead(self):
        regressed = self.mean + (self.regressors() * self.weights).sum(axis=1)
        return np.clip(regressed, self.low, self.high) - self.last

    def predict(self):
        share = np.clip(self.trust[0] / self.trust[1], 0, 1) if self.count > 10 else 0
        return self.last + share * self.lead()

    def learn(self, row):
        self.count = t = self.count + 1
        lead = self.lead()
        self.low, self.high, z = np.minimum(self.low, row), np.maximum(self.high, row), self.regressors()
        reach = 5 * np.sqrt(self.variance) + (10 * abs(self.mean) if t <= 8 else 0)
        reach = np.where(self.variance > 0, reach, np.where(self.mean != 0, 10 * abs(self.mean), np.inf))
        change = np.clip(row - self.mean, -reach, reach)
        self.variance = self.variance + (change**2 - self.variance) / (t - 1)
        self.gram += z[:, :, None] * z[:, None, :]
        self.moments += z * change[:, None]
        for cell in np.flatnonzero(((t + np.arange(len(row))) % (1 + t // 10) == 0) & (self.variance > 0)):
            prior = 2 * self.variance[cell]
            target = self.moments[cell] + [0.5 * prior, 0, 0]
            self.weights[cell] = np.linalg.solve(self.gram[cell] + prior * np.eye(3), target)
        value = self.mean + change
        weighed = lead / np.where(self.variance > 0, self.variance, np.inf)
        self.trust = (t - 1) / (t + 1) * self.trust + [weighed @ (value - self.last), weighed @ lead]
        self.mean, self.before, self.last = self.mean + change / t, self.last, value
        self.short = self.short + (value - self.short) / 10


def planner_twin(case, horizon, before):
    model, table = case.model_and_table()
    (n, K), exact, w = case.usage.shape[:0:-1], case.exact, case.upper - case.lower
    cells = {field.column: slice(field.start, field.start + field.width) for field in model.row.fields}

    def functions(row):
        A = case.signs[:, None] * np.array([row[cells[f"a{k}"]] for k in range(K)])
        b = case.signs * np.array([row[cells[f"b{k}"]][0] for k in range(K)])
        return row[cells["linear"]], row[cells["quadratic"]], A, b

    def clip(x):
        return np.clip(x, case.lower, case.upper)

    mean_x, path, forecaster = clip(np.zeros(n)), [], None
    size, measured, pull = np.zeros((3, n))
    p, mean_p, mean_g, D, M, swing, usual = np.zeros((7, K))
    for t, row in enumerate(table, start=1):
        c, q, A, b = functions(row if before or t == 1 else forecaster.predict())

        def plan(prices, c=c, q=q, A=A, pull=pull, mean_x=mean_x):
            return clip((pull * mean_x - c - prices @ A) / (2 * q + pull))

        used = p.copy()
        for k in range(K if horizon and 1 < t <= horizon else 0):
            most, debt = M[k] * (horizon - t), D[k] + A[k] @ plan(used) - b[k]
            dearest = 20 * (abs(used[k]) + usual[k])
            if debt > most or (exact[k] and debt < -most):
                goal, low, high = (most, used[k], dearest) if debt > most else (-most, -dearest, used[k])
                for _ in range(60):
                    used[k] = (low + high) / 2
                    low, high = (used[k], high) if D[k] + A[k] @ plan(used) - b[k] > goal else (low, used[k])
                used[k] = high
        path.append(x := plan(used) if before or t > 1 else mean_x)

        g, weight = case.excess(t - 1, x), 2 / (t + 1)
        D = D + g
        M, swing = M + (abs(g) - M) / t, swing + (abs(D) - swing) / t
        gradient, priced = c + 2 * q * x, used @ A
        sample = (abs(gradient) + abs(priced)) / 2
        size = size + weight * (
            np.where(size > 2e-6 * q * w, np.minimum(sample, 10 * np.maximum(size, abs(priced))), sample)
            - size
        )
        least = 1e-3 * np.mean((size + 2e-9 * q * w) * w) / w
        floored = np.where(size > 1e-6 * least, size, least)
        slope, pull = gradient + priced + pull * (x - mean_x), 0.03 * floored / w
        h, push = 1 / (2 * q + pull), floored * (0.2 + 2 / t)
        measured = measured + weight * (
            (clip(x - h * (slope - push)) - clip(x - h * (slope + push))) / (2 * push) - measured
        )
        s = np.maximum(measured, (0.02 + 1 / t) * np.minimum(h, w / floored))
        A = functions(row if t == 1 else forecaster.mean + (row - forecaster.mean) / t)[2]
        H = A**2 @ s
        usual, C = abs(A) @ (s * floored) / H, abs(A) / np.sqrt(H)[:, None]
        step = 1 / (H * np.maximum(C @ (s * C.sum(axis=0)), 1))
        mean_x, mean_p, mean_g = (
            old + weight * (new - old) for old, new in ((mean_x, x), (mean_p, used), (mean_g, g))
        )

        ends = horizon and t < horizon
        left = horizon - t if ends else t
        owed = D + ~exact * 0.5 * swing * (min(4 * left / horizon, 1) if ends else 1)
        wanted = -owed / np.maximum(np.where((owed > 0) | exact, 0.25, 0.5) * left, 1)
        limit, ahead = 1.1 * abs(p) + 0.1 * usual + abs(mean_g - wanted) / H, p
        for i in range(1 + 1200 // t):
            excess = mean_g + A @ (clip(mean_x - s * ((ahead - mean_p) @ A)) - mean_x)
            moved = (ahead + step * (excess - wanted + 0.02 * H * mean_p)) / (1 + step * 0.02 * H)
            moved = np.clip(moved, -limit * exact, limit)
            ahead, p = moved + i / (i + 3) * (moved - p), moved
        if t == 1:
            forecaster = Forecaster(row)
        else:
            forecaster.learn(row)
    return np.array(path), p
