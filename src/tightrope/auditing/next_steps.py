"""From a spend log to a served policy: the problem file, and a warm start for it."""

import tomllib

import polars as pl

from tightrope.auditing.budgets import Budgets
from tightrope.auditing.spend_log import SpendLog
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.drafting.gateway import TeamBudget, draft_for_models
from tightrope.drafting.writing import quoted
from tightrope.errors import InputError
from tightrope.offline_learning import warm_start
from tightrope.problem import Problem


def draft_from_log(log: SpendLog, budgets: Budgets) -> str:
    models = log.requests.filter("served")["model"].unique().sort().to_list()
    if not models:
        raise InputError("no model answered a request of the log, so there is nothing to draft")
    # One number can stand in the file. Budgets that differ come from LiteLLM, with each request.
    amount = None if budgets.by_team else budgets.every_team
    draft = draft_for_models("a spend log", models, TeamBudget(amount, budgets.per, str(budgets.zone)))
    if budgets.by_team:
        stated = ", ".join(f"{quoted(team)} {amount:g}" for team, amount in budgets.by_team.items())
        draft.comment(f"CHECK: set each team's max_budget in LiteLLM. The audit was told: {stated}.")
    draft.comment(
        "CHECK: each action must be a litellm_params.model of the config, with any provider's prefix."
    )
    return draft.text


def warmed_policy(log: SpendLog, draft: str) -> tuple[Dispatcher, int]:
    """A policy with an empty ledger that has learned from the log's bills and ratings, and from how many."""
    policy = Dispatcher.from_problem(Problem(**tomllib.loads(draft)))
    past = log.requests.filter("served").select(
        "group", "model", "rating", "spend", tokens="tokens_in", task=pl.lit(None, pl.String)
    )
    return policy, warm_start(policy, past, action="model", reward="rating", usage={"team": "spend"})
