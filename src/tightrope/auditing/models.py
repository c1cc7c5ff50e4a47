"""What the log shows of each model: its prices, worked out from its own bills, and its ratings."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

FEWEST_BILLS, FEWEST_RATINGS = 5, 30
_MILLION = 1e6
_LARGEST_MISFIT = 0.25
_MOST_ALIKE = 0.999
"""The cosine beyond which tokens in and out move together too closely for their prices to be told apart."""

ANSWERED = pl.col("served") & (pl.col("tokens_out") > 0) & (pl.col("tokens_in") >= 0) & (pl.col("spend") >= 0)
"""The requests that another model could have taken. An embedding, which writes no tokens, is not one."""


class Price(NamedTuple):
    million_tokens_in: float
    million_tokens_out: float
    misfit: float
    """The bills' absolute errors, as a share of their sum. Discounts and changes of price raise it."""

    def cost(self, requests: pl.DataFrame) -> float:
        read, written = float(requests["tokens_in"].sum()), float(requests["tokens_out"].sum())
        return (self.million_tokens_in * read + self.million_tokens_out * written) / _MILLION


class Quality(NamedTuple):
    """A mean of ratings with its 95% interval, which allows for chance but not for bias."""

    mean: float
    low: float
    high: float


def fitted_price(answered: pl.DataFrame) -> Price | None:
    """Least squares on one model's bills. None if they do not settle two prices."""
    tokens, bills = answered.select("tokens_in", "tokens_out").to_numpy(), answered["spend"].to_numpy()
    sizes = np.linalg.norm(tokens, axis=0)
    if len(bills) < FEWEST_BILLS or not bills.any() or not sizes.all():
        return None
    rates, _, rank, _ = np.linalg.lstsq(tokens, bills)
    rates = np.maximum(rates, 0)
    misfit = float(np.abs(tokens @ rates - bills).sum() / bills.sum())
    # Exact bills settle the prices however little the requests differ.
    alike = tokens[:, 0] @ tokens[:, 1] > _MOST_ALIKE * sizes.prod() and misfit > 1e-6
    if rank < 2 or alike or misfit > _LARGEST_MISFIT:
        return None
    return Price(float(rates[0] * _MILLION), float(rates[1] * _MILLION), misfit)


def quality_of(ratings: pl.Series, scale: tuple[float, float]) -> Quality | None:
    """`scale` is the lowest and highest rating of any model."""
    if len(ratings) < FEWEST_RATINGS:
        return None
    # Two more ratings at each end, as Agresti and Coull add, so that a run of equal ones is not certainty.
    padded = np.concatenate([ratings.to_numpy(), scale, scale])
    centre, reach = float(padded.mean()), 1.96 * float(padded.std()) / math.sqrt(len(padded))
    return Quality(
        float(ratings.to_numpy().mean()), max(centre - reach, scale[0]), min(centre + reach, scale[1])
    )
