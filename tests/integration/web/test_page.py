"""The page in headless Chromium, against the real command."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.command_line import read_table
from support.review import QUICK_OPTIONS, open_browser, start_server

from dtex.cli import main
from dtex.model.reader import Model

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

CLASS_NAMES = ["=1+1", "<b>oak</b>", "007"]

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with open_browser() as context:
        context.set_default_timeout(120_000)
        yield context


@pytest.fixture
def open_page(browser):
    """A function that opens a tab. The test fails after a script error, or a request that the policy blocks."""
    errors = []

    def open_url(url):
        page = browser.new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.goto(url)
        expect(page.locator(".card").first).to_be_focused()
        return page

    yield open_url
    for page in browser.pages:
        page.close()
    assert errors == []


def get_current_path(page):
    return Path(page.locator(".card[tabindex='0']").get_attribute("aria-label").partition(". ")[0])


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def expect_given_count(page, count):
    expect(page.locator("#given-count")).to_have_text(str(count))


def read_labels(path):
    return [row["label"] for row in read_table(path)]


def test_labelling_by_keyboard_survives_kill_and_resumes_by_mouse(image_directory, tmp_path, open_page):
    output = tmp_path / "labels.csv"
    arguments = [image_directory, "-o", output, *QUICK_OPTIONS]
    names = dict(zip(sorted(path.name for path in image_directory.iterdir()), CLASS_NAMES, strict=True))
    with start_server(*arguments) as (process, url):
        page = open_page(url)
        stale_page = open_page(url)
        class_order = []
        for count in range(1, 10):
            name = names[get_current_path(page).parent.name]
            if name in class_order:
                press_keys(page, str(class_order.index(name) + 1))
            else:
                class_order.append(name)
                press_keys(page, "l", *name, "Enter")
            expect(page.locator(".card .given")).to_have_count(count)
        expect(page.locator("#class-list .name")).to_have_text(class_order)
        expect(stale_page.locator(".card .given")).to_have_count(9)
        stale_page.close()

        press_keys(page, "s", "Shift+ArrowRight", "Shift+ArrowRight", "1")
        expect_given_count(page, 12)
        press_keys(page, "z")
        expect_given_count(page, 9)
        expect(page.locator(".card.skipped")).to_have_count(1)

        press_keys(page, "v")
        expect(page.locator("#class-filter [aria-current=true] .name")).to_have_text(class_order[0])
        expect(page.locator(".card").first).to_be_focused()
        press_keys(page, "Enter")
        expect(page.locator("#viewer h3").first).to_have_text(f"Nearest examples of {class_order[0]}")
        press_keys(page, "a")
        expect_given_count(page, 10)
        press_keys(page, "Escape", "r", "Control+a", *"NA", "Enter")
        expect(page.locator("#class-list .name")).to_have_text(["NA", *class_order[1:]])
        press_keys(page, "Escape")

        page.get_by_role("button", name="Check accuracy").click()
        expect(page.locator("#grid.single .card")).to_have_count(1)
        expect(page.locator(".card .caption")).to_be_empty()
        press_keys(page, "2")
        expect(page.locator("#accuracy-detail")).to_contain_text("of 1 checked at random")
        process.kill()
        expect(page.locator("#server-error")).to_contain_text("not running")
        page.close()
    assert len(read_labels(output)) == 11
    assert main(["train", str(output), str(tmp_path / "model"), *QUICK_OPTIONS]) == 0
    assert set(Model.open(tmp_path / "model").classes) == {"NA", *class_order[1:]}

    with start_server(*arguments) as (process, url):
        page = open_page(url)
        page.set_viewport_size({"width": 360, "height": 640})
        expect_given_count(page, 11)
        expect(page.locator("#class-list .name")).to_have_text(["NA", *class_order[1:]])
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.locator(".card").nth(0).click()
        page.locator(".card").nth(2).click(modifiers=["Shift"])
        page.get_by_role("button", name="Label as NA").click()
        expect_given_count(page, 14)

        page.get_by_role("button", name="Predicted").click()
        page.locator("#class-filter button").nth(1).click()
        accept_button = page.get_by_role("button", name="Accept")
        expect(accept_button).to_be_visible()
        card_count = page.locator(".card").count()
        accept_button.click()
        expect(page.locator("#notice")).to_contain_text("Accepted")
        accepted_count = int(page.locator("#notice").inner_text().split()[1])
        assert 0 < accepted_count < card_count  # the rest have not been on the screen
        expect_given_count(page, 14 + accepted_count)

        page.get_by_role("button", name="Edit…").click()
        page.get_by_label(f"Name of {class_order[1]}").fill("na")
        page.get_by_role("button", name="Merge").click()
        expect(page.locator("#class-list .name")).to_have_text(["NA", class_order[2]])
        press_keys(page, "Escape", "e")
        page.locator("#export-button").click()
        expect(page.locator("#export-status")).to_contain_text("Wrote the model")
        process.terminate()
        assert process.wait(120) == 0
    assert set(read_labels(tmp_path / "labels-predictions.csv")) == {"NA", class_order[2].replace("=", "'=")}
