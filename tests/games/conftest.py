import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("google-chrome")
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def tab(chromium):
    """The test fails if its page throws, or fetches anything from elsewhere."""
    problems = []
    page = chromium.new_page()
    page.on("pageerror", lambda error: problems.append(error))
    own = ("file:", "data:", "http://127.0.0.1:")
    page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
    yield page
    page.close()
    assert not problems
