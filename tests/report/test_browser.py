import shutil

import pytest

from mixclust_spark import MixClust

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def browser():
    programs = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    program = next(programs, None) or pytest.skip("Chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def pages_with_markup(shoppers):
    frame = shoppers.replace({"plan": {"monthly": SCRIPT}})
    frame = frame.rename(columns={"plan": SCRIPT, "spend": "wide" * 40})
    frame[f"{SCRIPT}!"] = frame[SCRIPT]
    model = MixClust(k=3, outcomeCols=[f"{SCRIPT}!"]).fit(frame).rename({0: SCRIPT, 1: "n" * 200})
    return {"report": model.report(df=frame), "_repr_html_": model._repr_html_()}


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("view", ["report", "_repr_html_"])
def test_names_show_as_text_and_nothing_loads(browser, pages_with_markup, tmp_path, view, width):
    path = tmp_path / "page.html"
    path.write_text(pages_with_markup[view], encoding="utf-8")
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert f"{SCRIPT} = {SCRIPT}" in page.inner_text("body")
    assert page.locator("script").count() == 0
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
