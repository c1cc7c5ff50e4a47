"""An audit's findings, in the shape in which `--json` prints them."""

from datetime import datetime, tzinfo
from typing import Any

import polars as pl

from tightrope.auditing.budgets import Budgets, team_periods
from tightrope.auditing.models import ANSWERED, FEWEST_BILLS, fitted_price, quality_of
from tightrope.auditing.spend_log import NO_TEAM, SpendLog
from tightrope.ledger.calendar import period_at
from tightrope.report.wording import listed

Findings = dict[str, Any]

BIAS = (
    "Ratings are biased: models were not given requests at random, and not every answer was rated. "
    "They show how each model did on what it got, not which is better."
)
_LATE_START = 0.02
"""The share of its first period that a log may miss without a note."""


def audit(log: SpendLog, budgets: Budgets) -> Findings:
    requests, answered = log.requests, log.requests.filter(ANSWERED)
    periods = [
        period | {key: _spelled(period[key], budgets.zone) for key in ("start", "ran_out")}
        for period in team_periods(requests, budgets).to_dicts()
    ]
    models = _models(requests, answered)
    teams: dict[str, dict[str, Any]] = {
        team.pop("team"): team | {"models": {}} for team in _spend_by(requests, "team")
    }
    for pair in _spend_by(requests, "team", "model"):
        team, model = pair.pop("team"), pair.pop("model")
        teams[team]["models"][model] = pair
    return {
        "requests": requests.height,
        "spend": requests["spend"].sum(),
        "first": _spelled(requests["time"][0], budgets.zone),
        "last": _spelled(requests["time"][-1], budgets.zone),
        "columns": log.columns,
        "teams": teams,
        "models": models,
        "answered": {"requests": answered.height, "spend": answered["spend"].sum()},
        "per": budgets.per,
        "budgets": periods,
        "notes": log.notes + _notes(log, budgets, models, has_budgets=bool(periods)),
    }


def _spelled(time: float | None, zone: tzinfo) -> str | None:
    return None if time is None else datetime.fromtimestamp(time, zone).isoformat(timespec="seconds")


def _spend_by(requests: pl.DataFrame, *keys: str) -> list[dict[str, Any]]:
    """The largest first."""
    sums = requests.group_by(keys).agg(pl.len().alias("requests"), pl.col("spend").sum())
    return sums.sort(-pl.col("spend"), *keys).to_dicts()


def _models(requests: pl.DataFrame, answered: pl.DataFrame) -> dict[str, dict[str, Any]]:
    rated = requests.filter("served").drop_nulls("rating")
    scale = rated.select(low=pl.col("rating").min(), high=pl.col("rating").max()).row(0)
    bills, ratings = (frame.partition_by("model", as_dict=True) for frame in (answered, rated))
    models = {}
    for model in _spend_by(requests, "model"):
        name = model.pop("model")
        price = fitted_price(bills[name,]) if (name,) in bills else None
        own = ratings.get((name,), rated.clear())["rating"]
        quality = quality_of(own, scale)
        models[name] = model | {
            "price": price and price._asdict(),
            "same_tokens_cost": price and price.cost(answered),
            "rated": len(own),
            "biased_rating": quality and quality._asdict(),
        }
    return models


def _notes(
    log: SpendLog, budgets: Budgets, models: dict[str, dict[str, Any]], has_budgets: bool
) -> list[str]:
    notes, began = [], log.requests["time"][0]
    start, end = period_at(began, budgets.per, budgets.zone)
    if "team" not in log.columns:
        notes.append(f"No column names a team, so all are {NO_TEAM!r}. Name one with --column team=NAME.")
    if not has_budgets:
        notes.append(
            "The log has no budgets. To see when they would run out, give --budget 100 or --budget TEAM=100."
        )
    elif began - start > _LATE_START * (end - start):
        notes.append(
            f"The log begins {(began - start) / (end - start):.0%} of the way into its first period. "
            "Anything spent before is not counted, so budgets may have run out sooner."
        )
    if not {"tokens_in", "tokens_out"} <= log.columns.keys():
        notes.append(
            "To compare prices, name the columns of tokens: --column tokens_in=NAME --column tokens_out=NAME."
        )
    elif unpriced := [name for name, model in models.items() if model["price"] is None]:
        notes.append(
            f"No prices for {listed(unpriced)}: that takes {FEWEST_BILLS} or more paid answers, "
            "of different lengths, whose bills follow their tokens."
        )
    if any(model["biased_rating"] for model in models.values()):
        notes.append(BIAS)
    else:
        cause = "No model has enough ratings" if "rating" in log.columns else "The log has no ratings"
        notes.append(f"{cause}, so nothing is said of quality. A cheaper model may give worse answers.")
    return notes
