import gzip
import tomllib
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import tightrope as tr
from tightrope.drafting.draft import draft_problem

ROWS = 400
RANDOM = np.random.default_rng(0)
SIZE = RANDOM.integers(10, 500, ROWS)
SMALL, LARGE = (RANDOM.random(ROWS) < chance for chance in (0.5, 0.9))
OUTCOMES = {
    "correct_small": SMALL,
    "correct_large": LARGE,
    "small_cost": SIZE / 1000,
    "large_cost": SIZE / 100,
}
JOBS = pl.DataFrame({"town": RANDOM.choice(["Köln", "Bern"], ROWS), "size": SIZE, **OUTCOMES})


@pytest.fixture
def draft(tmp_path):
    def draft(table, sheet=None):
        path = tmp_path / "table"
        if isinstance(table, bytes):
            path.write_bytes(table)
        elif table is not None:
            pl.DataFrame(table).write_parquet(path)
        return tomllib.loads(draft_problem(path, path, sheet))

    return draft


def test_a_draft_runs_and_its_limit_binds(draft):
    keys = draft(JOBS)
    assert (keys["actions"], keys["reward"]) == (["small", "large"], "correct_{action}")
    limit = keys["constraints"]["spend"]
    assert (limit["usage"], limit["hard"]) == ("{action}_cost", True)
    assert SIZE.mean() / 1000 < limit["at_most"] < SIZE.mean() / 100
    account = tr.backtest(tr.Problem(**keys)).constraints["spend"]
    assert 0.9 * account.allowance < account.used <= account.allowance


def test_context_is_typed_and_leaks_are_left_out(draft):
    keys = draft(
        JOBS.with_columns(
            n=np.arange(ROWS),
            ticket=pl.Series([f"T{at:x}" for at in range(ROWS)]),
            customerId=SIZE % 7,
            zip_code=SIZE % 5,
            vip=pl.Series(RANDOM.choice(["yes", "no"], ROWS)),
            question=pl.Series([f"what is {at} and one" for at in range(ROWS)]),
            embedding=RANDOM.random((ROWS, 3)),
            version=1,
            chars_large=SIZE % 11,
            true_label=SIZE % 2,
            x=SMALL * 2.0 + 1,
            y=pl.Series(np.where(LARGE, "fine", "poor")),
            sent=pl.Series([datetime(2024, 1, 1) + timedelta(hours=at) for at in range(ROWS)]),
        )
    )
    assert keys["context"] == {
        "town": "category",
        "size": "number",
        "zip_code": "category",
        "vip": "category",
        "question": "text",
        "embedding": "vector",
    }
    assert (keys["data"]["time"], "shuffle" in keys["data"]) == ("sent", False)


@pytest.mark.parametrize(
    ("names", "actions", "reward", "usage"),
    [
        ("Won A|Won B|Cost A ($)|Cost B ($)", ["A", "B"], "Won {action}", "Cost {action} ($)"),
        (
            "gpt_4.score|gpt_4_big.score|gpt_4.ms|gpt_4_big.ms",
            ["gpt_4", "gpt_4_big"],
            "{action}.score",
            "{action}.ms",
        ),
        ("smallOk|largeOk|smallPrice|largePrice", ["small", "large"], "{action}Ok", "{action}Price"),
        (
            "richtig_klein|richtig_groß|kosten_klein|kosten_groß",
            ["klein", "groß"],
            "richtig_{action}",
            "kosten_{action}",
        ),
        ("reward_1|reward_2|reward_total|cost_total", ["1", "2"], "reward_{action}", {"2": 1}),
    ],
)
def test_actions_come_from_the_names(draft, names, actions, reward, usage):
    keys = draft(dict(zip(names.split("|"), OUTCOMES.values(), strict=True)))
    (limit,) = keys["constraints"].values()
    assert (keys["actions"], keys["reward"], limit["usage"]) == (actions, reward, usage)


def test_with_no_reward_a_cost_is_minimised(draft):
    noise = RANDOM.random((4, ROWS))
    keys = draft({"loss_a": noise[0], "loss_b": noise[1] / 2, "kwh_a": noise[2], "kwh_b": noise[3] + 1})
    assert (keys["cost"], keys["constraints"]["kwh"]["late"]) == ("loss_{action}", True)
    assert tr.backtest(tr.Problem(**keys)).rounds == ROWS


def test_every_format_gives_the_same_draft(draft, tmp_path):
    def problem(table, **settings):
        keys = draft(table)
        assert keys.pop("data") == {"path": (tmp_path / "table").as_posix(), "shuffle": True, **settings}
        return keys

    clean = problem(JOBS)
    assert problem(JOBS.write_csv().encode()) == clean
    assert problem(gzip.compress(JOBS.write_ndjson().encode())) == clean
    german = (
        "Jobs, all of them, in May\n\n" + JOBS.write_csv(separator=";", decimal_comma=True) + "Summe;1;;;;\n"
    )
    assert problem(german.encode("cp1252"), decimal=",") == clean
    assert problem((JOBS.write_csv() + f",{SIZE.sum()},,,,\n").encode(), totals=True) == clean
    with xlsxwriter.Workbook(tmp_path / "table") as book:
        book.add_worksheet("About").write_row(0, 0, ["Made by", "the team"])
        JOBS.write_excel(book, "Jobs", position="B4")
        book.get_worksheet_by_name("Jobs").write_row(0, 0, ["Jobs", "May"])
    assert problem(None, sheet="Jobs") == clean
    with pytest.raises(tr.InputError, match="sheet 'About' has no rows"):
        draft(None, "About")


def test_names_stay_inert(draft):
    odd = ['a "b" \\', "{size}", "x\n[policy]\nname = 'vqb'", "\x1b[2J\x7f\u2028", "^.*$", "*"]
    columns = {name: RANDOM.random(ROWS) for name in odd} | {"id\nseed = 1\nid": SIZE}
    keys = draft(
        columns
        | {'won "a\n{b}" x': SMALL, 'won "c\\d" x': LARGE, 'cost "a\n{b}" x': SIZE, 'cost "c\\d" x': SIZE * 2}
    )
    assert set(keys) == {"kind", "actions", "reward", "context", "constraints", "data"}
    assert list(keys["context"]) == odd
    assert tr.backtest(tr.Problem(**keys)).rounds == ROWS


@pytest.mark.parametrize("chances", [{"propensity": 0.5}, {"p_mail": 0.5, "p_none": 0.5}])
def test_a_log_is_recognised(draft, chances):
    mailed = RANDOM.random(ROWS) < 0.5
    log = {
        "credit_score": SIZE,
        "age": SIZE % 60,
        "arm": np.where(mailed, "mail", "none"),
        "clicked": mailed & LARGE,
    }
    keys = draft(pl.DataFrame(log).with_columns(pages=SIZE % 9, **chances))
    assert (keys["actions"], keys["reward"], keys["context"]) == (
        ["mail", "none"],
        "clicked",
        {"age": "number"},
    )
    assert keys["data"]["logged"] == {
        "action": "arm",
        "probability": "p_{action}" if "p_mail" in chances else "propensity",
    }
    assert tr.backtest(tr.Problem(**keys)).log.rows == ROWS


def test_prices_and_a_demand_are_an_allocation(draft):
    noise = RANDOM.random((3, ROWS))
    keys = draft(
        {
            "Load (MW)": 9 + noise[0],
            "coal price": noise[1],
            "wind price": 2 + noise[2],
            "coal CO2": np.full(ROWS, 9),
            "wind CO2": np.ones(ROWS),
        }
    )
    assert keys["variables"] == {"coal": {"max": 7.5}, "wind": {"max": 7.5}}
    assert keys["constraints"]["demand"] == {"usage": 1, "at_least": "Load (MW)"}
    assert 7.5 + 2 * 9 < keys["constraints"]["co2"]["at_most"] < 7.5 * 9 + 2
    assert tr.backtest(tr.Problem(**keys)).infeasible == []


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"job": SIZE, "feature_1": SIZE, "feature_2": SIZE}, "found no actions.*'feature_1'.*correct_small"),
        ({"tokens_in": SIZE, "tokens_out": SIZE}, "found no actions"),
        (b"won_a,won_b\n1,0\n1,0\n0,1\n1,1\n#REF!,1\n", "line 6, column 'won_a': '#REF!' is not a number"),
        ({"action": SIZE % 2, "prob": SIZE * 0 + 0.5, "z": SIZE}, "call that column reward"),
        (b"price_a,price_b,demand\n1,2,3\n1,,3\n", "line 3, column 'price_b'"),
    ],
)
def test_a_table_that_cannot_be_drafted_says_why(draft, table, message):
    with pytest.raises(tr.InputError, match=message):
        draft(table)


@pytest.mark.parametrize(
    "name", ["llm_gsm8k_two_models", "llm_mmlu_two_models", "llm_mmlu_pro", "datacentres"]
)
def test_the_reference_tables_run_unedited(shared, tmp_path, name):
    path = shared / "data" / f"{name}.parquet"
    (tmp_path / "draft.toml").write_text(draft_problem(path, path), encoding="utf-8")
    result = tr.backtest(tmp_path / "draft.toml")
    assert not result.infeasible
    for account in result.constraints.values():
        assert account.used == pytest.approx(account.allowance, rel=0.1)
