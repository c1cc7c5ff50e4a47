import re

import numpy as np

import tightrope as tr
from tests.sweeps import cases
from tightrope.report.comparison import standings
from tightrope.report.comparison.page import write_comparison

ODD = '</svg><script>"x"</script>'


class Leaning(tr.DispatchPolicy):
    def __init__(self, problem, random, lean=0.0, tag=""):
        self.random, self.lean = random, lean

    def score(self, job):
        return [0.5 / (self.lean != 0), self.random.random() + self.lean]


def test_odd_names_and_failures_stay_legible_text(opened, tmp_path):
    policies = [{"name": Leaning, "lean": lean, "tag": ODD} for lean in (-0.3, 0.01, 0.4, 0)]
    found = tr.compare(
        cases.problem(), cases.table(), policies=policies, seeds=2, horizons=[20, 60], workers=1
    )
    page = opened(write_comparison(found, tmp_path))
    assert ODD in page.locator("table").first.inner_text()
    assert "ZeroDivisionError" in page.locator(".warning").inner_text()


def test_a_page_on_which_nothing_finished(tmp_path):
    found = tr.compare(
        cases.problem(), cases.table(), policies=[Leaning], seeds=1, workers=1, yardsticks=False
    )
    assert "No run of Leaning finished" in write_comparison(found, tmp_path, ["svg"]).read_text("utf-8")


def test_the_headline_gives_the_margin_and_the_table_is_ranked():
    table = {"won_a": np.zeros(400), "won_b": np.ones(400), "won_c": np.ones(400)}
    limit = {"dear": tr.AtMost(0.1, usage={"c": 1})}
    problem = tr.Problem("dispatch", actions=list("abc"), reward="won_{action}", constraints=limit)

    def compared(*preferences):
        policies = [{"name": "random", "prefer": list(each)} for each in preferences]
        return tr.compare(problem, table, policies=policies, seeds=3, workers=1, yardsticks=False)

    found = compared("b", "a", "c")
    assert re.search('beat .*"a".*, the next best within the limits, by 1 a round', standings.verdict(found))
    assert "too close to tell apart" in standings.verdict(compared("b", "ba"))
    found = compared("a", "c", "b")
    assert re.search('"b".* beat .*"a".* by 1 a round', standings.verdict(found))
    lines = standings.ranked(found, standings.standings(found)[0].lines)
    assert [line["mean_objective"] for line in lines] == [1, 0, 1]
    assert [standings.cells(found, line, {})[0].endswith("(misses a limit)") for line in lines] == [
        False,
        False,
        True,
    ]
