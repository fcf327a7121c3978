import pytest

from lakehouse_tests.portal.site import CHROMIUM, QUIET


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
