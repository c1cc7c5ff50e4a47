"""The page, in Chromium."""

import re
import signal
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect

from benchmarks.service.processes import Server
from tests.service.cases import FOR_THE_RUN, PLANNER, PRICES, ROW, TEAMS, Remote, rate_until
from tightrope.drafting.gateway import draft_gateway

TOKEN = "a-token-that-is-long-enough"
MARKUP = "<img src=x> & co"
PHONE = {"width": 360, "height": 700}
TEAMS_FOR_THE_RUN = "horizon = 1_000_000" + TEAMS.replace('"day"', '"run"')
expect.set_options(timeout=60_000)


@contextmanager
def opened(browser, url):
    """The page must throw nothing, break no rule of its content security policy, and ask no other origin."""
    with closing(browser.new_context()) as context:
        page, origins, errors = context.new_page(), set(), []
        page.on("request", lambda request: origins.add(urlsplit(request.url).netloc))
        page.on("pageerror", errors.append)
        page.on("console", lambda line: "Failed to load resource" in line.text or errors.append(line.text))
        assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
        yield page
        assert (errors, origins) == ([], {urlsplit(url).netloc})


def row(within, name):
    return within.locator("tbody tr").filter(has=within.page.get_by_role("rowheader", name=name, exact=True))


def cell(row, label):
    return row.locator(f'[data-label="{label}"]')


def test_it_asks_for_the_token_then_shows_budgets_refusals_and_shadow_mode(serve, browser):
    teams = TEAMS_FOR_THE_RUN.replace('"large"', f"'{MARKUP}'").replace("large =", f"'{MARKUP}' =")
    teams = teams.replace("small", "constructor")
    planner = PLANNER.replace(".demand]", f".'{MARKUP}']")
    service = serve(token=TOKEN, router=FOR_THE_RUN, planner=planner, teams=teams)
    with opened(browser, service.url) as page:
        for token, state in [("wrong", "That token is wrong"), (TOKEN, "Live")]:
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Show").click()
            expect(page.get_by_role("status")).to_have_text(state)
        expect(page.get_by_text("Shadow mode").filter(visible=True)).to_have_count(0)

        id = service.post("router/decisions", {"row": ROW})["id"]
        service.post(f"router/decisions/{id}/feedback", {"reward": 1, "usage": {"spend": 0.00002}})
        service.post("router/records", {"row": ROW, "action": "large", "enforce": True})
        id = service.post("planner/decisions", {})["id"]
        service.post(f"planner/decisions/{id}/feedback", {"row": PRICES})
        job = {"row": {"team": MARKUP, "words": 1}}
        records = []
        for bill in (4.5, 4.75, 0.5):
            records.append(service.post("teams/records", job | {"action": MARKUP}))
            service.post(f"teams/decisions/{records[-1]['id']}/usage", {"usage": {"team": bill}})
        service.post(f"teams/decisions/{records[0]['id']}/feedback", {"reward": 1})
        assert service.post("teams/decisions", job)["action"] is records[-1]["suggested"] is None

        router, planner, teams = (
            page.get_by_role("region", name=name) for name in ("router", "planner", "teams")
        )
        team = row(teams.get_by_role("table", name="Each team", exact=True), MARKUP)
        expect(cell(team, "State")).to_contain_text("Refusing jobs")
        expect(teams.get_by_text("Jobs are being refused")).to_contain_text("1 by team")
        expect(teams.get_by_text("OK", exact=True)).to_have_count(0)
        expect(cell(team, "Left")).to_have_text("0.25")
        spend = row(router.get_by_role("table", name="Limits"), "spend")
        for label, text in [("Limit", "100for the run"), ("Spent", "0.00002"), ("Held", "5"), ("Left", "95")]:
            expect(cell(spend, label)).to_have_text(text)
        expect(router.locator(".shadow")).to_be_hidden()
        expect(cell(row(planner, MARKUP), "State")).to_have_text("12 short")
        expect(planner.get_by_role("img", name="Mean cost of a round")).to_be_visible()

        shadow, would_spend = (
            teams.locator(".shadow"),
            sum(each["suggested_usage"]["team"] for each in records),
        )
        team = row(shadow.get_by_role("table", name="Each team in shadow mode"), MARKUP)
        expect(cell(team, "Spent")).to_have_text("9.75")
        shown = cell(team, "Would have spent").evaluate("cell => cell.firstChild.data")
        assert abs(float(shown) - would_spend) <= 0.005
        expect(cell(team, "Would have chosen")).to_contain_text("Decline the job 33%")
        for text in [
            "would have declined 1 (33%)",
            "1 of the 3 jobs (33%) is rated",
            "95% interval 0.207 to 1",
        ]:
            expect(shadow).to_contain_text(text)
        for title in ["Share of jobs", "Mean reward", "Usage of team", "Refused jobs"]:
            expect(teams.get_by_role("img", name=title)).to_be_visible()
        expect(cell(row(teams.locator(".actions"), MARKUP), "Usage a job")).to_have_text("3.25")
        expect(cell(row(teams.locator(".actions"), "constructor"), "Jobs")).to_have_text("0")

        assert page.locator("img").count() == 0
        for width in (1280, 900, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2


def test_a_gateway_has_requests_models_and_dollars(serve, browser, tmp_path):
    (config := tmp_path / "config.yaml").write_text(
        "model_list: [{model_name: chat, litellm_params: {model: mini, rpm: 500}}]"
    )
    service = serve(gateway="horizon = 1000\n" + draft_gateway(config).replace('"month"', '"run"'))
    job = {"team": "ads", "team_budget": 1200, "group": "chat", "tokens": 9, "task": None, "session": "a"}
    job |= {"rated": True, "litellm_choice": "mini"}
    job |= {"first_turn": True, "offered_mini": True, "offered_other": False, "hold_mini": 2, "hold_other": 0}
    made = [service.post("gateway/records", {"row": job, "action": "mini"}) for _ in range(2)]
    service.post(f"gateway/decisions/{made[0]['id']}/usage", {"usage": {"team": 0.5}})
    with opened(browser, service.url) as page:
        team = row(page.get_by_role("table", name="Each team", exact=True), "ads")
        figures = {"Limit": "$1,200.00for the run", "Spent": "$0.50", "Held": "$2.00", "Left": "$1,197.50"}
        for label, text in figures.items():
            expect(cell(team, label)).to_have_text(text)
        rate = row(page.get_by_role("table", name="Limits"), "rpm mini")
        expect(cell(rate, "Limit")).to_contain_text(re.compile("^500per rolling"))
        expect(cell(rate, "Used")).not_to_contain_text("$")
        expect(cell(row(page.locator(".actions"), "mini"), "Spent")).to_have_text("$0.50")
        shadow = page.locator(".shadow")
        expect(shadow).to_contain_text("that LiteLLM routed")
        expect(cell(row(shadow, "team"), "Spent")).to_have_text("$0.50")
        expect(shadow).not_to_contain_text("rpm")
        assert not re.findall(
            r"\b(?:job|action|reward|round)s?\b", page.get_by_role("main").inner_text(), re.I
        )


def test_an_action_that_gets_worse_is_named_until_it_recovers(serve, browser):
    service = serve(router=FOR_THE_RUN.replace("100\n", "1e6\n"))
    with opened(browser, service.url) as page:
        rate_until(service, has_alarm=True)
        expect(page.get_by_text("1 action has got worse: large.")).to_be_visible()
        expect(page.locator(".actions tr", has_text="large")).to_contain_text("Has got worse, by about 0.")
        rate_until(service, has_alarm=False)
        expect(page.get_by_text("got worse")).to_have_count(0)


def test_ten_thousand_keys_are_searched_sorted_and_paged(serve, browser):
    service, bills = (
        serve(teams=TEAMS_FOR_THE_RUN),
        {f"team-{i:04}": i * 7919 % 10_000 / 10_000 for i in range(10_000)},
    )
    for start in range(0, len(bills), 1000):
        teams = list(bills)[start : start + 1000]
        made = service.post("teams/batch/decisions", {"rows": [{"team": team, "words": 1} for team in teams]})
        usage = [
            {"id": each["id"], "usage": {"team": bills[team]}}
            for each, team in zip(made["decisions"], teams, strict=True)
        ]
        service.post("teams/batch/usage", {"bills": usage})
    with opened(browser, service.url) as page:
        names, by_bill = (
            page.get_by_role("table", name="Each team").get_by_role("rowheader"),
            sorted(bills, key=bills.get),
        )
        expect(page.get_by_text("1–10 of 10,000")).to_be_visible()  # noqa: RUF001
        for expected in (by_bill[::-1], by_bill):
            page.get_by_role("button", name="Spent").click()
            expect(names).to_have_text(expected[:10])
        page.get_by_role("button", name="Next").click()
        expect(names).to_have_text(by_bill[10:20])
        page.set_viewport_size(PHONE)
        page.get_by_label("Search Each team", exact=True).fill("TEAM-987")
        found = [team for team in by_bill if "team-987" in team]
        expect(names).to_have_text(found)
        page.get_by_label("Sort Each team", exact=True).select_option("name true")
        expect(names).to_have_text(sorted(found, reverse=True))
        expect(page.get_by_label("Search Each team", exact=True)).to_have_value("TEAM-987")


def test_a_frozen_or_dead_server_makes_it_stale_and_a_removed_policy_leaves(files, tmp_path, browser):
    router, other = files(router=FOR_THE_RUN, other=FOR_THE_RUN)
    with Server([other, router, "--store", tmp_path / "store.db"]) as server:
        server.start()
        Remote(server.port).post("router/decisions", {"row": ROW})
        with opened(browser, server.url) as page:
            state, figures = page.get_by_role("status"), page.get_by_role("main")
            page.set_viewport_size(PHONE)
            expect(page.get_by_role("heading", level=2)).to_have_text(["other", "router"])
            expect(state).to_have_text("Live")
            page.evaluate("scrollTo(0, 1000)")

            server.signal(signal.SIGSTOP)
            # Sooner than any request of the page gives up.
            expect(state).to_have_text("Out of date: the service is not answering", timeout=12_000)
            expect(state).to_be_in_viewport(ratio=1)
            expect(page.get_by_text("The figures are")).to_be_in_viewport(ratio=1)
            expect(figures).to_have_css("filter", "grayscale(1)")
            expect(page).to_have_title("Out of date · tightrope")
            server.signal(signal.SIGCONT)
            expect(state).to_have_text("Live")
            expect(figures).to_have_css("filter", "none")

            server.stop()
            expect(state).to_contain_text("Out of date")
            server._arguments.remove(str(other))
            server.launch()
            expect(page.get_by_role("heading", level=2)).to_have_text(["router"])
            expect(state).to_have_text("Live")
