import re
from pathlib import Path

import highspy

import tightrope
from tightrope.highs import silent_solver


def test_the_solver_prints_nothing_even_where_highspys_constructor_would(capfd, monkeypatch):
    monkeypatch.setattr(highspy.Highs, "__init__", lambda solver: print("Running HiGHS"))
    solver = silent_solver(presolve="off")
    solver.addVar(2.0, 5.0)
    solver.changeColCost(0, 3.0)
    solver.run()
    assert (solver.getObjectiveValue(), solver.getOptionValue("presolve")[1]) == (6.0, "off")
    assert capfd.readouterr() == ("", "")


def test_no_other_module_makes_a_solver():
    sources = Path(tightrope.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(r"Highs\(", path.read_text("utf-8"))] == ["highs.py"]
