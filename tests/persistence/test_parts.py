"""How a later release changes what is stored, tried on release 1's own files."""

import zipfile
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pytest

import tightrope as tr
from tightrope.jit.state import Floats, Kept
from tightrope.persistence.format import decode, encode
from tightrope.persistence.parts import Saved, added, history_of, renamed, restore, stored


@pytest.fixture
def old():
    with zipfile.ZipFile(Path(__file__).with_name("policies-1.zip")) as archive:
        return decode(archive.read("allocate-auto"))


def part_of(snapshot, name):
    versions, arrays = snapshot.section()
    return Saved({name: versions[name]}, {key: arrays[key] for key in arrays if key.startswith(f"{name}.")})


@stored("round", migrations=[added("age"), renamed("allocation", "played")], not_finite=["foreseen"])
class LaterRound(NamedTuple):
    played: Annotated[Floats, Kept()]
    foreseen: Annotated[Floats, Kept()]
    age: Annotated[Floats, Kept()]


@stored("round", names={"amounts": "allocation"}, not_finite=["foreseen"])
class Refactored(NamedTuple):
    amounts: Annotated[Floats, Kept()]
    foreseen: Annotated[Floats, Kept()]


class Nest(NamedTuple):
    anywhere: Refactored


def test_a_field_is_added_and_another_renamed(old):
    saved, later = part_of(old, "round"), LaterRound(np.zeros(2), np.zeros(3), np.full(2, 7.0))
    restore(later, saved)
    assert later.played.tolist() == saved.arrays["round.allocation"].tolist() != [0, 0]
    assert later.age.tolist() == [7, 7]
    assert history_of(later).versions == {"round": 3}
    again = LaterRound(np.zeros(2), np.zeros(3), np.zeros(2))
    restore(again, history_of(later))
    np.testing.assert_equal(again, later)


def test_stored_names_do_not_follow_the_code(old):
    saved, nest = part_of(old, "round"), Nest(Refactored(np.zeros(2), np.zeros(3)))
    restore(nest, saved)
    np.testing.assert_equal(history_of(nest), saved)


def load_without(snapshot, part, folder):
    kept = {name: array for name, array in snapshot.arrays.items() if not name.startswith(f"{part}.")}
    parts = {name: version for name, version in snapshot.parts.items() if name != part}
    (folder / "state").write_bytes(encode(snapshot._replace(arrays=kept, parts=parts)))
    return tr.load(folder / "state")


def test_a_part_that_a_file_lacks_starts_empty_but_never_the_ledger(old, tmp_path):
    whole, lacking = load_without(old, "nothing", tmp_path), load_without(old, "forecast", tmp_path)
    assert lacking.accounts == whole.accounts
    lacking.learn(whole.decide().id, {"price_east": 1, "price_west": 1, "demand": 1})
    assert lacking.rounds == 121
    with pytest.raises(tr.InputError, match="its ledger"):
        load_without(old, "ledger", tmp_path)


@pytest.mark.parametrize("parts", [{"ledger": 99}, {"telepathy": 1}])
def test_a_newer_part_is_refused_by_name(old, parts, tmp_path):
    with pytest.raises(tr.InputError, match=f"{next(iter(parts))}.*upgrade tightrope"):
        load_without(old._replace(parts=old.parts | parts), "nothing", tmp_path)
