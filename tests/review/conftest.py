import shutil

import pytest

from browsers import PATIENT
from support import DEMO


@pytest.fixture
def faulty(tmp_path):
    """The demo corpus, in which mill-05 and mill-07 are copies of mill-03."""
    corpus = shutil.copytree(DEMO, tmp_path / "corpus")
    for name in ("mill-05", "mill-07"):
        shutil.copyfile(corpus / "wavs/mill-03.wav", corpus / f"wavs/{name}.wav")
    return corpus


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "decisions.csv"


@pytest.fixture
def visit(browser):
    """Open a review's page, with its clock `paused` if need be, and see that it raises no error."""
    context, errors = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []

    def open_page(url, *, paused=False):
        page = context.new_page()
        for event in ("pageerror", "dialog"):
            page.on(event, lambda happened: errors.append(str(happened)))
        # A page's first route takes effect late, and would let a test's request slip past.
        page.route("**/overview?*", lambda route: route.fallback())
        if paused:
            page.clock.install(time=0)
            page.clock.pause_at(3600)
        else:
            page.add_init_script(PATIENT)
        page.goto(url)
        page.locator(".opener").first.wait_for()
        return page

    yield open_page
    context.close()
    assert errors == []
