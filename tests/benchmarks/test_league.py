import tightrope as tr
from benchmarks import league
from tests.sweeps import cases


class Always(tr.DispatchPolicy):
    def __init__(self, problem, random, action):
        self.scores = [action == "small", action == "large"]

    def score(self, job):
        return self.scores


def test_the_page_names_a_loss_only_within_the_limits_and_keeps_its_own_words(tmp_path):
    policies = [{"name": "auto", "explore": 0.5}, {"name": Always, "action": "large"}]
    loose, tight = (
        tr.compare(
            cases.problem(limit), cases.table(), policies=policies, seeds=4, workers=1, yardsticks=False
        )
        for limit in (1, 0.8)
    )
    page = tmp_path / "league.md"
    page.write_text(f"Before\n{league.START}\nstale\n{league.END}\nAfter\n")
    league.write(page, league.section({"Dispatch": [loose, tight]}))
    text, mean = page.read_text(), f"{cases.table()['won_large'].mean():.4g}"
    assert (text[:7], text[-7:], "stale" in text) == ("Before\n", "\nAfter\n", False)
    assert "On 1 of the 2 problems" in text
    assert f"| `Always action=large` | **{mean}** | 0 | {mean} | 25.0% |" in text
