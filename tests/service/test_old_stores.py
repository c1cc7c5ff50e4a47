"""A store that an earlier release wrote must open for good. Never rewrite a file that has been released.

`python -m tests.service.test_old_stores` writes the file for the present format.
"""

import gzip
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from tests.service.cases import PLANNER, PRICES, ROUTER, ROW, TEAMS, Local
from tightrope.dispatch.control import DispatchControl
from tightrope.service import messages
from tightrope.service.journal.export import journal_table
from tightrope.service.journal.follower import Follower
from tightrope.service.stores import store as stores
from tightrope.service.stores.store import VERSION

PROBLEMS = {"router": ROUTER, "planner": PLANNER}
SINCE_FORMAT_2 = {"teams": "\nreward_timeout = 90_000\ndefault_reward = 0" + TEAMS}
TUESDAY = Local.MONDAY + 86_400


def kept(version):
    return Path(__file__).with_name(f"store-{version}.db.gz")


def use_keys(service, day):
    for team in ("rated", "unrated", "deleted") if day == "monday" else ("rated", "unrated"):
        id = service.ask(
            "teams", "record", messages.Record("small", {"team": team, "words": 7}), key=day + team
        )["id"]
        service.ask("teams", "settle", id, messages.Bill({"team": 0.5}))
        if team == "rated":
            service.ask("teams", "learn", id, messages.Feedback(1.0))
    if day == "monday":
        service.ask("teams", "delete_key", messages.AccountQuery("team[deleted]"))
        return
    service.now += 7200  # Monday's unrated decisions lapse.
    with mock.patch.object(DispatchControl, "is_crowded", True):
        service.ask("teams", "decide", messages.Job({"team": "rated", "words": 7}))


def write_present_format(folder):
    """Monday is in the snapshots. Tuesday, with every kind of entry that is replayed, is only in the journal."""
    stores.CHUNK_BYTES = 1000
    Follower.tidy = lambda self, now: None
    for day, now in [("monday", Local.MONDAY), ("tuesday", TUESDAY)]:
        for name, text in (PROBLEMS | SINCE_FORMAT_2).items():
            (folder / f"{name}.toml").write_text(text if day == "tuesday" else "seed = 0" + text)
        with closing(Local(sorted(folder.glob("*.toml")), folder / "store.db", now, 7)) as service:
            ids = [
                each["id"]
                for each in service.ask("router", "decide_many", messages.Jobs([ROW] * 2))["decisions"]
            ]
            service.ask("router", "learn", ids[0], messages.Feedback(1.0, usage={"spend": 0.5}))
            service.ask("router", "cancel", ids[1])
            id = service.ask("router", "decide", messages.Job(ROW), key=day)["id"]
            service.ask("router", "learn", id, messages.Feedback(usage={"spend": 0.25}, final=False))
            service.ask("router", "correct", messages.Correction("spend", 2.0, "a late bill"))
            service.ask("router", "set_limit", messages.Limit("spend", 80.0 if day == "monday" else 60.0))
            service.ask("router", "rewind", messages.Rewind(now, "a wrong clock"))
            id = service.ask("planner", "decide", messages.Job())["id"]
            service.ask("planner", "learn", id, messages.Feedback(row=PRICES))
            service.ask("planner", "decide", messages.Job(), key=day)
            use_keys(service, day)
            if day == "monday":
                service.replica.close()
                Follower.snapshot = lambda self: None
    kept(VERSION).write_bytes(gzip.compress((folder / "store.db").read_bytes(), mtime=0))


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_it_opens_with_its_accounts_keys_and_pending_decisions(local, tmp_path, version):
    (tmp_path / "store.db").write_bytes(gzip.decompress(kept(version).read_bytes()))
    service = local(TUESDAY, **PROBLEMS)
    router = service.ask("router", "status")
    spend = router["constraints"]["spend"]
    assert (router["rounds"], router["pending"], spend["used"], spend["balance"]) == (6, 2, 5.5, 57.25)
    for day in ("monday", "tuesday"):
        id = service.ask("router", "decide", messages.Job(ROW), key=day)["id"]
        service.ask("router", "learn", id, messages.Feedback(1.0))
    assert service.ask("router", "status")["pending"] == 0
    assert journal_table(service.store, "router")[0]["logged_reward"].to_list() == [1] * 4

    id = service.ask("planner", "decide", messages.Job(), key="tuesday")["id"]
    service.ask("planner", "learn", id, messages.Feedback(row=PRICES))
    assert service.ask("planner", "status")["constraints"]["demand"]["allowance"] == 3 * PRICES["demand"]


@pytest.mark.parametrize("version", range(2, VERSION + 1))
def test_it_opens_with_its_keys_and_the_decisions_that_await_a_reward(local, tmp_path, version):
    (tmp_path / "store.db").write_bytes(gzip.decompress(kept(version).read_bytes()))
    service = local(TUESDAY + 7200, **SINCE_FORMAT_2)
    accounts = service.ask("teams", "status")["constraints"]
    assert {name: each["used"] for name, each in accounts.items()} == {"team[rated]": 1, "team[unrated]": 1}
    ids = [
        service.ask("teams", "record", messages.Record("small"), key=key)["id"]
        for key in ("mondayrated", "mondayunrated", "tuesdayunrated")
    ]
    assert [service.ask("teams", "look_up", id)["state"] for id in ids] == ["ended", "expired", "settled"]
    service.ask("teams", "learn", ids[-1], messages.Feedback(1.0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_present_format(Path(scratch))
