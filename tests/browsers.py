"""Real browsers for the page's tests: Chromium through Playwright, Firefox through Marionette."""

import shutil
import socket
from contextlib import contextmanager

QUIETLY = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
).split()
# Keeps a page from taking a busy machine for a stall, and its messages from fading. It still polls.
PATIENT = """(() => {
    const real = setTimeout.bind(window);
    window.setTimeout = (call, ms, ...rest) => real(call, ms > 2500 ? 100 * ms : ms, ...rest);
})()"""


@contextmanager
def chromium():
    from playwright import sync_api

    sync_api.expect.set_options(timeout=30_000)
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "these tests need chromium on PATH"
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIETLY)


class ChromiumTab:
    """The little that a test in both browsers needs."""

    def __init__(self, page):
        self._page = page

    def go(self, url):
        self._page.goto(url)

    def type(self, keys):
        self._page.keyboard.type(keys)

    def value(self, expression):
        return self._page.evaluate(expression)


class FirefoxTab:
    def __init__(self, marionette):
        self._marionette = marionette

    def go(self, url):
        self._marionette.navigate(url)

    def type(self, keys):
        from marionette_driver.keys import Keys

        sequence = self._marionette.actions.sequence("key", "keyboard")
        sequence.send_keys(keys.replace("\n", Keys.RETURN)).perform()

    def value(self, expression):
        return self._marionette.execute_script(f"return {expression}", sandbox=None)


@contextmanager
def firefox(folder, port):
    from marionette_driver.marionette import Marionette

    path = shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "this test needs Firefox on PATH"
    folder.mkdir()
    with socket.socket() as dead_end:  # the proxy for whatever is not on loopback. It never listens
        dead_end.bind(("127.0.0.1", 0))
        proxy = {"type": 1, "allow_bypass": False, "failover_direct": False}
        for scheme in ("http", "ssl"):
            proxy |= {scheme: "127.0.0.1", f"{scheme}_port": dead_end.getsockname()[1]}
        prefs = {f"network.proxy.{name}": value for name, value in proxy.items()}
        # With no sound card, playing ends in an error.
        prefs["media.cubeb.force_mock_context"] = True
        marionette = Marionette(
            bin=path,
            port=port,
            headless=True,
            prefs=prefs,
            workspace=str(folder),
            gecko_log=str(folder / "gecko.log"),
            startup_timeout=120,
        )
        try:
            marionette.start_session()
            yield FirefoxTab(marionette)
        finally:
            marionette.cleanup()
