import tightrope as tr
from tests.sweeps import cases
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
