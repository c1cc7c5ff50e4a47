import pytest

WIDTHS = (1100, 360)
LIGHTNESS = """() => [
    getComputedStyle(document.body).backgroundColor,
    ...[...document.querySelectorAll("p, td, th, dd, summary")].map(each => getComputedStyle(each).color),
    ...[...document.querySelectorAll("svg text")].map(each => getComputedStyle(each).fill),
].map(colour => colour.match(/\\d+/g).slice(0, 3).reduce((sum, part) => sum + part / 765, 0))"""


@pytest.fixture
def opened(browser):
    """Open a report offline, check what every report must satisfy at each width, and get the page."""
    context = browser.new_context(offline=True)

    def call(path):
        page, requests, complaints = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(path.as_uri())
        for width in WIDTHS:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            charts = page.locator("svg:visible")
            assert charts.count() >= 2
            scales = charts.evaluate_all("all => all.map(svg => svg.getScreenCTM().a)")
            assert 0.8 < min(scales) <= max(scales) < 1.2, "the charts' text keeps its size"
        for scheme, media in [("dark", "screen"), ("dark", "print"), ("light", "screen")]:
            page.emulate_media(color_scheme=scheme, media=media)
            paper, *inks = page.evaluate(LIGHTNESS)
            assert (paper < 0.2) == ((scheme, media) == ("dark", "screen"))
            assert min(abs(ink - paper) for ink in inks) > 0.35, "all text stands out from the page"
            assert page.locator("details table:visible").count() == page.locator("details").count() * (
                media == "print"
            )
        assert requests == [path.as_uri()]
        assert complaints == []
        assert page.locator("script, img, a, iframe").count() == 0
        assert "NaN" not in page.content()
        return page

    yield call
    context.close()
