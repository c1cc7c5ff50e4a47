"""`init` drafts the right problem, or names the flag that it needs."""

import re
import tomllib
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import tightrope as tr

ROWS = 600
A, B, C, D = np.random.default_rng(0).random((4, ROWS))
HOURS = [datetime(2025, 3, 20) + timedelta(hours=at) for at in range(ROWS)]
DATES = [hour.date() for hour in HOURS]
PROMPTS = [f"what is {at} and one" for at in range(ROWS)]
TEST = {"age": (50 * A).round(), "variant": np.where(B < 0.2, "new", "old"), "converted": C < 0.3}


@pytest.fixture
def init(tightrope):
    def init(table, *flags):
        pl.DataFrame(table).write_csv("t.csv")
        status, draft, errors = tightrope("init", "t.csv", *flags)
        return tomllib.loads(draft) if status == 0 else errors

    return init


def test_a_split_is_asked_for_and_checked(init):
    assert "--probability 0.5" in init(TEST)
    assert "do not fit --probability 0.5" in init(TEST, "--probability", "0.5")
    keys = init(TEST, "--probability", "old=0.8,new=0.2")
    assert keys["data"]["logged"] == {"action": "variant", "probability": {"old": 0.8, "new": 0.2}}
    assert (keys["reward"], keys["context"]) == ("converted", {"age": "number"})


def test_the_action_is_the_column_that_fits_the_probabilities(init):
    log = {"group": np.where(A < 0.5, "x", "y"), "banner": (3 * B).astype(int), "click": C < 0.3}
    keys = init(log | {"propensity": np.full(ROWS, 1 / 3)})
    assert (keys["actions"], keys["data"]["logged"]["action"]) == (["0", "1", "2"], "banner")
    coins = {"sex": A < 0.5, "banner": B < 0.5, "click": C < 0.3, "propensity": np.full(ROWS, 0.5)}
    assert "may be 'sex' or 'banner'; name it with --action" in init(coins)
    assert init(coins, "--action", "Banner", "--cost", "click")["cost"] == "click"


def test_an_outcome_is_never_context(init):
    large = B < 0.5
    log = {
        "tokens_used": A,
        "total_tokens": A,
        "prompt_tokens": A,
        "length": D + large,
        "page": np.where(large, "long", "short"),
        "model": np.where(large, "large", "small"),
        "p": np.full(ROWS, 0.5),
        "reward": C,
    }
    assert init(log)["context"] == {"prompt_tokens": "number"}
    assert init(log, "--context", "length")["context"] == {"length": "number"}


@pytest.mark.parametrize(
    ("table", "flags", "actions"),
    [
        ({"prompt": PROMPTS, "small": A < 0.5, "large": B < 0.9}, "", ["small", "large"]),
        ({"size": C, "m-7b": A < 0.5, "acme/big": B < 0.9}, "", ["m-7b", "acme/big"]),
        ({"x": A, "y": B, "x|total_cost": C, "y|total_cost": D + 1}, "", ["x", "y"]),
        ({"size": C, "fast": A, "slow": B}, "--reward fast --reward slow", ["fast", "slow"]),
    ],
)
def test_columns_may_be_named_only_after_their_action(init, table, flags, actions):
    keys = init(table, *flags.split())
    assert (keys["actions"], keys["reward"]) == (actions, "{action}")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"Hour": HOURS, "SpotPriceDKK": 7.46 * A, "SpotPriceEUR": A}, "different currencies.*--price"),
        ({"Hour": HOURS, "Price (€)": A, "Price ($)": B, "demand": C}, "different currencies"),
        ({"Hour": HOURS, "buy_price": A, "sell_price": B}, "different measures"),
        ({"CO2 g/kWh (one way)": A, "CO2 g/kWh (another)": B}, "different measures"),
        ({"carbon_stack": A, "carbon_whole": A + B}, "lowest in every row"),
        (
            {"Hour": sorted(HOURS[:300] * 2), "Area": ["N", "S"] * 300, "Price": A},
            "several rows for each time",
        ),
        (
            {
                "Date": sorted(DATES[:300] * 2),
                "Hour": np.arange(ROWS) // 2 % 24,
                "Area": ["N", "S"] * 300,
                "Price": A,
            },
            "several rows for each time",
        ),
        ({"Hour": HOURS, "total_lmp_da": A, "congestion_price_da": B}, "parts of one price.*--price"),
        ({"Hour": HOURS, "price_with_vat": A, "price_base": B, "demand": C}, "parts of one price"),
        ({"Time": [f"{hour} CET" for hour in HOURS], "Price": A}, "line 2.*--read timezone="),
        ({"age": C, "smoker": A < 0.5, "married": B < 0.5}, "found no actions.*--reward"),
        ({"plays": C, "back_1": A < 0.5, "back_7": B < 0.2}, "found no actions"),
        ({"is_new": A < 0.5, "has_app": B < 0.5}, "found no actions"),
        (
            {"model": np.where(A < 0.5, "x", "y"), "spend": B, "prompt_tokens": C, "completion_tokens": D},
            "audit",
        ),
    ],
)
def test_what_is_no_choice_is_not_drafted_as_one(init, table, message):
    assert re.search(message, init(table))


def test_a_download_is_drafted_as_an_allocation_and_runs(init):
    periods = [f"{hour:%d.%m.%Y %H:%M} - {hour + timedelta(hours=1):%d.%m.%Y %H:%M}" for hour in HOURS]
    prices = [
        None if hour == datetime(2025, 3, 30, 2) else price for hour, price in zip(HOURS, A, strict=True)
    ]
    table = {"MTU": periods[::-1], "Day-ahead [EUR/MWh]": prices[::-1], "Currency": ["EUR"] * ROWS}
    assert "--read timezone=" in init(table)
    keys = init(table, "--read", "timezone=Europe/Berlin")
    assert (keys["variables"], keys["horizon"]) == ({"Day-ahead": {"max": 3}}, ROWS - 1)
    result = tr.backtest(tr.Problem(**keys))
    assert result.constraints["demand"].used == pytest.approx(ROWS - 1, rel=0.02)
    assert result.objective < 0.7 * A.sum()


@pytest.mark.parametrize(
    "times",
    [
        {"Datum": DATES, "Anfang": [f"{hour:%R}" for hour in HOURS]},
        {"timestamp": [1_750_000_000_000 + 3_600_000 * at for at in range(ROWS)]},
        {"Time": [f"{hour:%F} {hour.hour + 1}:00" for hour in HOURS]},
    ],
)
def test_a_market_may_write_its_times_and_units_in_other_ways(init, times):
    keys = init(times | {"MCP (Rs/MWh)": A, "Volume (MW)": B})
    assert (list(keys["variables"]), keys["data"]["time"]) == (["MCP"], next(iter(times)))


def test_being_on_time_is_a_reward_and_no_length_of_time(init):
    keys = init({"van price": 2 + A, "post price": B, "van on time": C < 0.9, "post on time": D < 0.6})
    assert keys["reward"] == "{action} on time"
    assert keys["constraints"]["price"]["usage"] == "{action} price"


def test_the_outcome_on_another_day_is_no_context(init):
    log = {"variant": TEST["variant"], "age": TEST["age"], "back_1": C < 0.5, "back_7": D < 0.2}
    keys = init(log, "--action", "variant", "--reward", "back_7", "--probability", "old=0.8,new=0.2")
    assert keys["context"] == {"age": "number"}


def test_flags_name_a_price_and_a_demand(init):
    table = {"Hour": HOURS, "PriceDKK": 7.46 * A, "PriceEUR": A}
    keys = init(table, "--price", "PriceEUR", "--demand", "7")
    assert (list(keys["variables"]), keys["constraints"]["demand"]["at_least"]) == (["PriceEUR"], 7)
    assert "did you mean 'PriceEUR'" in init(table, "--price", "PriceEURO")
    assert "has no --action" in init(table, "--price", "PriceEUR", "--reward", "PriceDKK")
