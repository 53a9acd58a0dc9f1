"""The page in headless Chromium, offline."""

import os
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.report.pages import HOSTILE

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=program, args=[*QUIET, "--disable-sync", "--no-first-run"])
        yield started
        started.close()


@pytest.fixture
def tab(browser, report):
    """The open report. Afterwards there must have been no error, no dialog and no request but for the file itself."""
    context = browser.new_context(offline=True)
    tab, faults = context.new_page(), []
    tab.on("console", lambda message: faults.append(message.text))
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    local = (report.path.as_uri(), "data:", "blob:")
    tab.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    tab.goto(report.path.as_uri())
    yield tab
    context.close()
    assert faults == []


def test_the_gallery_filters_by_outcome_observer_class_and_name(tab):
    cards, buttons = tab.locator(".cards li"), tab.locator(".outcomes button:visible")
    expect(cards).to_have_count(32)
    expect(buttons).to_have_text(["all (32)", "shape (24)", "texture (0)", "another label (0)", "no conflict (8)"])
    tab.get_by_role("button", name="shape (24)").click()
    expect(cards).to_have_count(24)
    expect(cards.first.locator(".answer")).to_have_text("ant · shape · 72%")

    tab.locator("[name=observer]").select_option(index=1)
    expect(cards).to_have_count(0)
    tab.get_by_role("button", name="texture (24)").click()
    tab.locator("[name=class]").select_option(label="bee")
    expect(cards).to_have_count(6)
    tab.locator("[name=search]").fill("COW2")
    expect(cards.locator(".name")).to_have_text(["bee2-cow2.png"])

    tab.locator("[name=search]").fill("")
    tab.locator("[name=class]").select_option(label="all")
    tab.locator("[name=other]").select_option(index=3)
    tab.locator("[name=other-outcome]").select_option(label="invalid")
    expect(cards.locator(".response")).to_have_text([HOSTILE] * 6)
    assert all(name.startswith("ant") for name in cards.locator(".name").all_inner_texts())
    assert tab.title() == HOSTILE


def test_figures_show_and_can_be_chosen_and_saved(tab, report):
    assert tab.locator("img").evaluate_all("images => images.filter(image => !image.naturalWidth).length") == 0
    shown = tab.locator("figure[data-choice]:visible")
    expect(shown).to_have_attribute("data-choice", "reader neutral")
    tab.locator("section:has(figure[data-choice]) select").select_option(label="reader texture")
    expect(shown).to_have_attribute("data-choice", "reader texture")

    saved = {}
    for name, kinds in (("bias-by-class", ("PDF", "SVG", "PNG")), ("summary", ("CSV", "Markdown", "LaTeX"))):
        for kind in kinds:
            with tab.expect_download() as download:
                tab.locator(f"figure[data-name={name}]").get_by_text(kind, exact=True).click()
            saved[download.value.suggested_filename] = download.value.path()
    folder = report.files[0].parent
    with Image.open(saved.pop("bias-by-class.png")) as drawn, Image.open(folder / "bias-by-class.png") as wanted:
        assert drawn.size == pytest.approx(wanted.size, abs=4)
        assert (0, 114, 178) in {colour for _, colour in drawn.convert("RGB").getcolors(1 << 24)}
    assert len(saved) == 5
    assert all(path.read_bytes() == (folder / name).read_bytes() for name, path in saved.items())
