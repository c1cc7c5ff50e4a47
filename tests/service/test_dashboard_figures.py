"""What the dashboard reads, against sums that the tests make for themselves."""

import json
import math
import random
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from scipy import stats

from tests.service.cases import (
    FOR_THE_RUN,
    PLANNER,
    ROUTER,
    ROW,
    TEAMS,
    Local,
    logged,
    markets,
    rate_until,
    rows_of,
    sql,
)
from tightrope.errors import InputError
from tightrope.service import logs, messages
from tightrope.service.journal import follower, listings
from tightrope.service.journal.tallies import budgets as all_budgets
from tightrope.service.journal.tallies import forewarning
from tightrope.service.journal.tallies.sums import Sums
from tightrope.service.overview import BudgetsQuery, OverviewQuery

HOUR, DAY = 3600, 86_400
MIDNIGHT = Local.MONDAY - 9 * HOUR
HOLDS = {"small": 1, "large": 5}
TIMEOUT = 2 * HOUR
GATEWAY = f"""timeout = {TIMEOUT}
reward_timeout = {9 * DAY}
{TEAMS}
[constraints.calls]
at_most = 3
per = "hour"
rolling = true
hard = true
usage = {{ small = 0, large = 1 }}
"""


@pytest.fixture(autouse=True)
def no_hourly_snapshots(monkeypatch):
    """Days pass in these tests, and the snapshots would take most of their time."""
    monkeypatch.setattr(follower, "_SNAPSHOT_AGE", math.inf)


def budgets(service, constraint="", policy="router", **query):
    page = service.ask(policy, "budgets", BudgetsQuery(constraint, **query))
    return {each["name"]: each for each in page["accounts"]}


def overview(service, span="month", policy="router"):
    return service.ask(policy, "overview", OverviewQuery(span))


def everything(service):
    return [overview(service, span) for span in ("hour", "day", "month")], *(
        budgets(service, constraint) for constraint in ("", "team")
    )


def spend(service, team, bill, action="small", enforce=False):
    made = service.ask("router", "record", messages.Record(action, {"team": team, **ROW}, enforce=enforce))
    if made["action"]:
        service.ask("router", "settle", made["id"], messages.Bill({"team": bill}))
    return made


def traffic(service, steps):
    """Every way for a job to begin and to end, over some days. Returns what a caller knows of each."""
    chance, jobs = random.Random(0), []
    for step in range(steps):
        if step == steps // 2:
            service.replica.followers["router"].snapshot()
        service.now += chance.choice([1, 30, 300, 2400])
        team, way = (
            chance.choice(["ads", "search", "a[b]", 7]),
            chance.choice(["decide", "shadow", "by name"]),
        )
        row = {"team": team, "words": chance.randint(1, 9)}
        if way == "decide":
            (made,) = service.ask("router", "decide_many", messages.Jobs([row]))["decisions"]
        else:
            record = messages.Record(chance.choice(list(HOLDS)), row, enforce=way == "by name")
            made = service.ask("router", "record", record)
        known = {"team": str(team), "time": service.now, "in_shadow": way == "shadow", "declined_by": None}
        jobs.append(SimpleNamespace(**known | made, bill=None, rating=None, parts=0, is_cancelled=False))
        for job in jobs:
            if job.action and job.bill is None and service.now - job.time > TIMEOUT:
                job.bill = HOLDS[job.action]
        live = [job for job in jobs if job.action and not job.is_cancelled and job.rating is None]
        for job in chance.sample(live[-6:], min(len(live), 2)) + chance.sample(live, min(len(live), 1)):
            if not job.is_cancelled and job.rating is None:
                give_feedback(service, job, chance)
    return [job for job in jobs if not job.is_cancelled]


def give_feedback(service, job, chance):
    draw, bill = chance.random(), chance.choice([0.00002, 0.3, 0.9])
    if job.bill is None and draw < 0.1:
        service.ask("router", "cancel", job.id)
        job.is_cancelled = True
    elif job.bill is None and draw < 0.6:
        service.ask("router", "settle_many", messages.Bills([messages.DecisionBill(job.id, {"team": bill})]))
        job.bill = bill
    elif draw < 0.7:
        service.ask("router", "learn", job.id.upper(), messages.Feedback(0.25, final=False))
        job.parts += 0.25
    elif draw < 0.85:
        usage, job.bill = ({"team": bill}, bill) if job.bill is None else (None, job.bill)
        service.ask("router", "learn", job.id, messages.Feedback(part := chance.random(), usage=usage))
        job.rating = job.parts + part


def check_totals(shown, jobs):
    ratings = [job.rating for job in jobs if job.rating is not None]
    assert (shown["jobs"], shown["ratings"]["count"]) == (len(jobs), len(ratings))
    assert shown["ratings"]["mean"] == (pytest.approx(sum(ratings) / len(ratings)) if ratings else None)
    assert shown["usage"].get("team", 0) == pytest.approx(sum(job.bill or 0 for job in jobs))
    assert shown["usage"].get("calls", 0) == sum(job.action == "large" for job in jobs)


def check_activity(shown, jobs):
    assert shown["refused"] == Counter(job.declined_by.partition("[")[0] for job in jobs if not job.action)
    assert shown["actions"].keys() == {job.action for job in jobs if job.action}
    for action, totals in shown["actions"].items():
        check_totals(totals, [job for job in jobs if job.action == action])


def predicted(jobs):
    return pytest.approx(sum(job.suggested_usage["team"] for job in jobs if job.bill is not None))


def test_the_figures_are_the_callers_own_sums_also_after_a_crash_and_a_stop(local):
    service = local(router=GATEWAY)
    jobs = traffic(service, 300)
    for span, step, steps in [("hour", 60, 60), ("day", HOUR, 24), ("month", DAY, 31)]:
        shown, by_step = overview(service, span), defaultdict(list)
        recent = [job for job in jobs if service.now // step - job.time // step < steps]
        for job in recent:
            by_step[job.time // step * step].append(job)
        check_activity(shown["total"], recent)
        assert by_step.keys() <= {each["start"] for each in shown["history"]}
        for each in shown["history"]:
            check_activity(each, by_step[each["start"]])
    assert shown["total"]["refused"].keys() == {"team", "calls"}

    shadow, watched = shown["shadow"], [job for job in jobs if job.in_shadow]
    groups = [
        (shadow["total"], watched),
        (shadow["agreed"], [job for job in watched if job.suggested == job.action]),
    ]
    for option in (*HOLDS, ""):
        groups += [(shadow["suggested"][option], [job for job in watched if (job.suggested or "") == option])]
    groups += [
        (shadow["chosen"][action], [job for job in watched if job.action == action]) for action in HOLDS
    ]
    for totals, group in groups:
        check_totals(totals, group)
        assert totals["suggested_usage"].get("team", 0) == predicted(group)

    teams = budgets(service, "team")
    assert len(teams) == 4
    for name, account in teams.items():
        own = [job for job in jobs if f"team[{job.team}]" == name]
        today = [job for job in own if job.action and job.time // DAY == service.now // DAY]
        assert account["spent"] == pytest.approx(sum(job.bill or 0 for job in today))
        assert account["held"] == sum(HOLDS[job.action] for job in today if job.bill is None)
        assert (account["limit"], account["period_end"]) == (10, (service.now // DAY + 1) * DAY)
        assert account["refused"] == sum(not job.action for job in own)
        own = [job for job in own if job.in_shadow]
        assert account["shadow"] == {
            "chosen": Counter(job.action for job in own),
            "suggested": Counter(job.suggested or "" for job in own),
            "usage": pytest.approx(sum(job.bill or 0 for job in own)),
            "suggested_usage": predicted(own),
        }

    before = everything(service)
    service.close()
    service = local(service.now, router=GATEWAY)
    assert everything(service) == before
    service.replica.close()
    assert everything(local(service.now, router=GATEWAY)) == before


def test_replicas_agree(local, postgres):
    store = postgres.new_database()
    first, second = (local(store=store, router=GATEWAY) for _ in range(2))
    first.now = second.now = 0.0  # The database has the clock.
    for i in range(12):
        id = spend((first, second)[i % 2], f"team {i % 2}", 2.0, "large", enforce=i > 9)["id"]
        if i < 4:
            (second, first)[i % 2].ask("router", "learn", id, messages.Feedback(i % 2))
        if i == 6:
            first.replica.followers["router"].snapshot()
    ours, theirs = (overview(each) for each in (first, second))
    assert ours | {"time": 0} == theirs | {"time": 0}
    assert (ours["shadow"]["total"]["jobs"], ours["shadow"]["total"]["ratings"]["count"]) == (10, 4)
    assert sum(ours["refusing"].values()) == 2
    ours, theirs = (budgets(each, "team")["team[team 1]"] for each in (first, second))
    assert (ours["shadow"], ours["last_refused"]) == (theirs["shadow"], theirs["last_refused"])


@pytest.mark.parametrize("by", ["", 'by = "team"'])
@pytest.mark.parametrize(
    "terms",
    [
        'at_most = 6\nper = "day"\ncarry = 8',
        'at_most = "budget"\nper = "day"\ntimezone = "Asia/Kolkata"\noverdraft = 1',
        'at_most = 6\nper = "day"\nrolling = true',
        'at_least = 6\nper = "day"',
        'at_most = 30\nper = "run"',
        "at_most = 0.5",
    ],
)
def test_every_kind_of_account_has_the_ledgers_balance_and_its_own_periods_bills(local, terms, by):
    hold = 0 if "at_least" in terms else 2
    problem = "horizon = 1000" + TEAMS.partition("by =")[0] + f"{by}\n{terms}\nlate = true\n"
    problem += f"hold = {hold}" if hold else ""
    service, chance, jobs = local(router=f"timeout = {99 * DAY}\n{problem}"), random.Random(0), []
    offset = 5.5 * HOUR * ("Kolkata" in terms)

    def is_in_period(time):
        if "rolling" in terms:
            return (service.now + 4e9) * 39 // DAY - (time + 4e9) * 39 // DAY < 40
        return '"day"' not in terms or (time + offset) // DAY == (service.now + offset) // DAY

    for _ in range(25):
        team = chance.choice("ab")
        row = {"team": team, "words": 1, "budget": 5}
        id = service.ask("router", "record", messages.Record("small", row))["id"]
        jobs.append(
            SimpleNamespace(id=id, time=service.now, name=f"team[{team}]" if by else "team", bill=None)
        )
        service.now += chance.choice([60, HOUR, HOUR, 9 * HOUR, 9 * HOUR, 3 * DAY])
        if (job := chance.choice(jobs[-2:])).bill is None:
            job.bill = 2 * chance.random()
            service.ask("router", "settle", job.id, messages.Bill({"team": job.bill}))
        ledger = service.ask("router", "status")["constraints"]
        shown = budgets(service, "team" if by else "")
        assert shown.keys() == ledger.keys()
        for name, account in shown.items():
            own = [job for job in jobs if job.name == name and is_in_period(job.time)]
            assert account["spent"] == pytest.approx(sum(job.bill or 0 for job in own))
            assert account["held"] == hold * sum(job.bill is None for job in own)
            if by or "budget" not in terms or own:  # Else the ledger waits for a row to open the period.
                assert account["left"] == pytest.approx(ledger[name]["balance"])
                assert account["shortfall"] == pytest.approx(ledger[name]["shortfall"])


def test_small_bills_keep_their_digits_beside_a_huge_limit(local):
    service = local(router=TEAMS.replace("at_most = 10", "at_most = 1e9"))
    for _ in range(2):
        service.now += DAY
        spend(service, "ads", 0.00002)
    assert budgets(service, "team")["team[ads]"]["spent"] == pytest.approx(0.00002, rel=1e-9)


def test_the_forecast_follows_the_recent_pace_and_the_log_warns_once_a_period(local, caplog, monkeypatch):
    monkeypatch.setattr(forewarning, "SHARE_OF_TIME", math.inf)
    service, states = local(MIDNIGHT, router=TEAMS), []
    for day in (1, 2):
        service.now = MIDNIGHT + day * DAY
        spend(service, "slow", 0.5)
        for _ in range(36):
            spend(service, "fast", 0.25)
            service.now += 600
            account = budgets(service, "team")["team[fast]"]
            assert account["runs_out"] == pytest.approx(MIDNIGHT + day * DAY + 40 * 600)
            # Half of it is gone once the job's hold of 1 is added to 4.
            assert len(logged(caplog, "budget running out")) == day - (account["spent"] <= 4)
            states.append(account["state"])
        slow = budgets(service, "team")["team[slow]"]
        assert (slow["state"], slow["runs_out"]) == ("ok", None)
    assert states == 2 * (["spending_fast"] * 19 + ["running_out"] * 17)
    line = logged(caplog, "budget running out")[0]
    assert (line["account"], line["spent"], line["period_end"]) == ("team[fast]", 4, "2026-03-04T00:00:00Z")


def test_a_correction_is_spent_but_is_no_pace(local):
    service = local(router=TEAMS)
    spend(service, "ads", 0.001)
    service.now += 600
    service.ask("router", "correct", messages.Correction("team[ads]", 6.0, "brought over"))
    account = budgets(service, "team")["team[ads]"]
    assert (account["spent"], account["runs_out"], account["state"]) == (6.001, None, "ok")


def test_many_budgets_that_run_out_do_not_flood_the_log(local, caplog, monkeypatch):
    monkeypatch.setattr(forewarning, "SHARE_OF_TIME", math.inf)
    service = local(router=TEAMS.replace("at_most = 10", "at_most = 1"))
    for batch in range(3):
        service.ask(
            "router", "decide_many", messages.Jobs([{"team": 80 * batch + i, **ROW} for i in range(80)])
        )
    assert len(logged(caplog, "budget running out")) == forewarning.MOST_LINES
    assert len(logged(caplog, "more budgets are running out")) == 1
    assert service.ask("router", "gauges")["keys_running_out"] == {"team": 240}


def test_an_account_with_money_left_is_not_ok_while_its_jobs_are_refused(local):
    service = local(router=TEAMS)
    spend(service, "ads", 1.0)
    service.ask("router", "set_limit", messages.Limit("team[ads]", 5.0))
    assert spend(service, "ads", 0, "large", enforce=True)["action"] is None
    for wait, state, refusing in [(0, "refusing", {"team": 1}), (HOUR, "refused", {}), (DAY, "ok", {})]:
        service.now += wait
        assert (budgets(service, "team")["team[ads]"]["state"], overview(service)["refusing"]) == (
            state,
            refusing,
        )


def test_a_decline_by_choice_is_no_refusal_but_having_no_action_is(local):
    service = local(
        router="may_decline = true\ndecline_value = 1e6\navailable = 'up'" + ROUTER,
        closed="available = 'up'" + ROUTER,
    )
    for name in ("router", "closed"):
        assert service.ask(name, "decide", messages.Job(ROW | {"up": False}))["action"] is None
    shown = [overview(service, policy=name) for name in ("router", "closed")]
    assert [(each["refusing"], each["total"]["declined"]) for each in shown] == [({}, 1), ({"": 1}, 0)]


def test_the_metrics_warn_without_naming_a_key(serve):
    service = serve(router=FOR_THE_RUN, teams="horizon = 1000" + TEAMS.replace('"day"', '"run"'))
    for name, constraint, bill in [("router", "spend", 60), ("teams", "team", 9.5)]:
        id = service.post(f"{name}/decisions", {"row": ROW | {"team": "secret"}})["id"]
        service.post(f"{name}/decisions/{id}/usage", {"usage": {constraint: bill}})
    text = service.get("/metrics")
    found = {
        each.name.removeprefix("tightrope_"): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }
    assert [found[name] for name in ("limit", "spent", "running_out", "keys_running_out")] == [100, 60, 1, 1]
    assert 0 < found["runs_out_seconds"] < math.inf
    assert "secret" not in text


@pytest.mark.parametrize("problem", [ROUTER, TEAMS], ids=["plain", "keyed"])
def test_an_alarm_is_in_the_status_the_overview_and_the_metrics_of_every_replica(replicas, problem):
    servers = replicas(router=problem.replace("at_most = 10", "at_most = 10_000_000_000"))
    for has_alarm in (True, False):
        rate_until(servers[0], has_alarm)
        alarms = servers[0].get("router")["alarms"]
        assert alarms == ({"large": pytest.approx(0.6, abs=0.35)} if has_alarm else {})
        assert (
            servers[-1].get("router")["alarms"]
            == servers[-1].get("/v1/overview")["policies"][0]["alarms"]
            == alarms
        )
        families = {
            each.name: each.samples for each in text_string_to_metric_families(servers[-1].get("/metrics"))
        }
        assert [each.value for each in families["tightrope_alarms"]] == [has_alarm]
        assert {each.labels["action"]: each.value for each in families["tightrope_worse_by"]} == alarms


def test_the_log_names_the_policy_of_an_alarm(serve, caplog):
    caplog.handler.setFormatter(logs._JsonLines())
    service = serve(other=ROUTER, router=ROUTER.replace("at_most = 10", "at_most = 10_000_000_000"))
    for has_alarm in (True, False):
        rate_until(service, has_alarm)
    lines = [line for line in map(json.loads, caplog.text.splitlines()) if "'large' has" in line["event"]]
    assert [(line["event"][:28], line["policy"]) for line in lines] == [
        ("action 'large' has got worse", "router"),
        ("action 'large' has recovered", "router"),
    ]


def test_a_deleted_key_leaves_the_tallies_and_the_totals_stay(local, tmp_path):
    service = local(router=GATEWAY)
    for team in ("kept", "secret"):
        spend(service, team, 9.5)
        spend(service, team, 0, enforce=True)
    late = service.ask("router", "record", messages.Record("small", {"team": "secret", **ROW}))["id"]
    service.ask("router", "delete_key", messages.AccountQuery("team[secret]"))
    assert list(budgets(service, "team")) == ["team[kept]"]
    for table, column in [("tallies", "content"), ("journal", "entry")]:
        stored = b"".join(
            each for (each,) in sql(tmp_path / "store.db", f"SELECT {column} FROM tightrope_{table}")
        )
        assert (b"kept" in stored, b"secret" in stored) == (True, False)
    spend(service, "secret", 0.5)
    service.ask("router", "settle", late, messages.Bill({"team": 0.25}))
    teams = budgets(service, "team")
    assert {name: (each["shadow"]["usage"], each["refused"]) for name, each in teams.items()} == {
        "team[kept]": (9.5, 1),
        "team[secret]": (0.5, 0),
    }
    assert overview(service)["shadow"]["total"]["usage"] == {"team": 19.75}


def test_the_tallies_stop_growing(local):
    service, sizes = local(router=TEAMS), []
    for _ in range(3):
        for _ in range(40):
            service.now += DAY
            spend(service, "ads", 0.5)
        sizes.append(len(service.replica.followers["router"].served.tallies.encoded()))
    assert sizes[2] <= sizes[0] + 8  # A larger count takes a byte more.
    assert len(overview(service)["history"]) == 31


def test_they_follow_a_changed_problem_and_a_rewound_clock(local):
    service = local(router=GATEWAY)
    spend(service, "ads", 4.0, "large")
    service.now += 3 * DAY
    spend(service, "ads", 2.0)
    service.close()
    changed = TEAMS.replace('"large"]', '"medium"]').replace("large =", "medium =")
    service = local(Local.MONDAY + 60, router=changed)
    service.ask("router", "rewind", messages.Rewind(service.now, "a wrong clock"))
    spend(service, "ads", 1.0, "medium")
    usage = {
        name: each["usage"]["team"] for name, each in overview(service, "hour")["total"]["actions"].items()
    }
    assert usage["small"] + usage["medium"] == 3
    assert overview(service)["total"]["actions"]["large"]["usage"] == {"team": 4, "calls": 1}
    assert budgets(service, "team")["team[ads]"]["spent"] == 7
    assert budgets(service) == {}


@pytest.mark.parametrize("known", ["before", "after"])
def test_an_allocators_rounds_are_summed(local, known):
    problem = f'known = "{known}"' + PLANNER
    service, cost, east = local(router=problem), 0, 0
    for row in rows_of(markets(20)):
        made = service.ask("router", "decide", messages.Job(row if known == "before" else None))
        if known == "after":
            service.ask("router", "learn", made["id"], messages.Feedback(row=row))
        cost += sum(row[f"price_{name}"] * amount for name, amount in made["allocation"].items())
        east += made["allocation"]["east"]
    service.close()
    total = overview(local(router=problem))["total"]
    assert (total["rounds"], total["cost"], total["allocation"]["east"]) == pytest.approx((20, cost, east))


def test_pages_in_any_order_have_each_match_once(local):
    service, bills = local(router=TEAMS), {f"{'Tt'[i % 2]}eam {i * 7 % 30:02}": i % 4 / 4 for i in range(30)}
    for team, bill in bills.items():
        spend(service, team, bill)
    with pytest.raises(InputError):
        service.ask("router", "decide", messages.Job({"team": "team 1 was refused", "words": "many"}))
    wanted = sorted((team for team in bills if "team 1" in team.lower()), key=str.lower)
    for sort, descending, order in [
        ("name", False, wanted),
        ("name", True, wanted[::-1]),
        ("spent", True, sorted(wanted, key=lambda team: -bills[team])),
        ("left", False, sorted(wanted, key=lambda team: -bills[team])),
    ]:
        query = {"search": "TEAM 1", "sort": sort, "descending": descending, "limit": 4}
        listed = [
            name for offset in range(0, 16, 4) for name in budgets(service, "team", offset=offset, **query)
        ]
        assert listed == [f"team[{team}]" for team in order]
    with pytest.raises(InputError, match="did you mean 'team'"):
        budgets(service, "teams")


def test_many_keys_are_read_a_slice_at_a_time_and_a_pages_own_figures_are_current(local, caplog, monkeypatch):
    for module in (all_budgets, forewarning):
        monkeypatch.setattr(module, "SLICE", 4)
    for module in (all_budgets, listings):
        monkeypatch.setattr(module, "KEYS_READ_A_SECOND", 5)
    monkeypatch.setattr(forewarning, "SHARE_OF_TIME", math.inf)
    service = local(router=TEAMS)
    for i in range(10):
        spend(service, f"{9 - i}", 9.5 if i == 9 else i / 10)
    assert [service.ask("router", "read_on", "team") for _ in range(4)] == [False, False, True, True]
    assert [line["account"] for line in logged(caplog, "budget running out")] == ["team[0]"]

    spend(service, "9", 20.0)
    for age, first in [(1, "team[0]"), (0, "team[9]")]:
        service.now += 1
        page = service.ask("router", "budgets", BudgetsQuery("team", sort="spent"))
        spent = {each["name"]: each["spent"] for each in page["accounts"]}
        assert (page["age"], next(iter(spent)), len(spent), spent["team[9]"]) == (age, first, 10, 20)


@pytest.mark.parametrize("count", [1, 9, 10, 40, 500])
def test_intervals_are_wilsons_and_students(count):
    chance = random.Random(count)
    for values in (
        [float(chance.random() < 0.8) for _ in range(count)],
        [chance.gauss(1e6, 1) for _ in range(count)],
    ):
        total, halves = Sums(), (Sums(), Sums())
        for i, value in enumerate(values):
            halves[i % 3 == 0].rate(value)
        for half in halves:
            total.add(half)
        if max(values) <= 1:
            expected = stats.binomtest(int(sum(values)), count).proportion_ci(method="wilson")
        elif count >= 10:
            expected = stats.ttest_1samp(values, 0).confidence_interval()
        else:
            assert total.ratings().interval is None
            continue
        assert total.ratings().interval == pytest.approx(tuple(expected), abs=1e-3)
