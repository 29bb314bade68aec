"""Reviewing by keyboard in real browsers, with the real command."""

import signal
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import numpy as np
import pytest
import soundfile
import soxr
from review.reviewing import rows_in, serve, verdicts_in

import voxmill
from browsers import PATIENT, ChromiumTab, firefox
from support import DEMO, write_list
from voxmill._audit import job, measuring
from voxmill._review import review as reviews

pytestmark = pytest.mark.heavy

CLIPS = 2000
OPEN_ID = "document.querySelector('code.id')?.textContent"
MESSAGE = "document.querySelector('.message')?.textContent ?? ''"
MARKUP = "<img src=x onerror=alert(1)></textarea>&amp;"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Half a second of speech in each clip, at a speed of its own."""
    folder, random = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    speech = np.concatenate([soundfile.read(path)[0] for path in sorted(DEMO.glob("wavs/*"))])
    for n in range(CLIPS):
        piece = speech[random.integers(len(speech) - 11_000) :][:11_000]
        piece = soxr.resample(piece, random.uniform(18_000, 26_000), 16_000, "LQ")
        soundfile.write(folder / f"c{n}.wav", 0.8 * piece, 16_000)
    return write_list(folder, [f"c{n}.wav|text of {n}" for n in range(CLIPS)], "list.txt")


@contextmanager
def command(corpus, saved):
    arguments = [sys.executable, "-m", "voxmill", "review", corpus, "--save", saved]
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore it
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, preexec_fn=restore
    ) as process:
        try:
            yield process, process.stdout.readline().split()[1]
        finally:
            process.kill()


def correction(n):
    return [" =1+1", f" {MARKUP}", ' "rk", ue'][n // 97 % 3] if n % 97 == 5 else ""


def is_rejected(n):
    return n % 7 == 3


def keys_for(n):
    """Every so often, decide wrongly first and undo that."""
    right, wrong = "rk" if is_rejected(n) else "kr"
    return (
        (f"{wrong}u" if n % 50 == 24 else "")
        + (f"e{correction(n)}\n" if correction(n) else "")
        + right
    )


@pytest.mark.parametrize("name", ["chromium", "firefox"])
def test_two_thousand_clips_are_reviewed_across_a_kill(name, large, saved, tmp_path, request):
    from servers import free_ports, wait_for

    def resume(url):
        tab.go(url)
        tab.value(PATIENT)
        wait_for(lambda: tab.value("document.querySelectorAll('.opener').length"), "the table")
        wait_for(lambda: tab.value("!!document.querySelector('.findings')"), "the audit", 600)
        tab.type("n")
        first = int(wait_for(lambda: tab.value(OPEN_ID), "a row")[1:])
        wait_for(lambda: tab.value("document.querySelector('audio')?.currentTime"), "its sound")
        return first

    def review(clips):
        for at in range(0, len(clips), 20):  # keys that come faster than they are saved
            tab.type("".join(map(keys_for, some := clips[at : at + 20])))
            if (following := some[-1] + 1) < CLIPS:
                wait_for(lambda n=following: tab.value(OPEN_ID) == f"c{n}", f"clip {following}")

    with ExitStack() as stack:
        if name == "firefox":
            tab = stack.enter_context(firefox(tmp_path / "firefox", *free_ports(1)))
        else:
            page = request.getfixturevalue("browser").new_page()
            tab = ChromiumTab(stack.enter_context(page))
        with command(large, saved) as (process, url):
            assert resume(url) == 0
            review(range(1100))
            tab.type("".join(map(keys_for, range(1100, 1120))))
            process.kill()
            process.wait()
            tab.type("k")
            wait_for(lambda: "has stopped" in tab.value(MESSAGE), "the page to say so")
        with command(large, saved) as (process, url):
            first = resume(url)
            assert 1100 <= first == len(rows_in(saved)) <= 1120
            review(range(first, CLIPS))
            wait_for(lambda: "was the last" in tab.value(MESSAGE), "the end")
            assert tab.value("document.images.length") == 0
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), "0 undecided" in process.stdout.read()) == (0, True)
    store = voxmill.prepare(large, tmp_path / "store", "audio", exclude=saved, join=saved)
    kept = {f"c{n}": f"text of {n}{correction(n)}" for n in range(CLIPS) if not is_rejected(n)}
    assert dict(zip(store.ids, store.table["text"].to_pylist(), strict=True)) == kept
    assert len(rows_in(saved)) == CLIPS


def test_two_tabs_lose_no_decision(visit, expect, faulty, saved):
    with serve(faulty, saved) as review:
        one, two = visit(review.url), visit(review.url)
        two.route("**/status?*", lambda route: route.fulfill(json={"version": 1, "tally": {}}))
        two.route("**/rows?*", lambda route: route.fulfill(json={"row": []}))  # so it lags
        two.wait_for_load_state("networkidle")  # and has no true answer still to come
        for page in (one, two):
            page.keyboard.press("n")
            expect(page.locator("code.id")).to_have_text("mill-01")
        one.keyboard.type("e Truly.\nkr")
        expect(one.locator("code.id")).to_have_text("mill-03")
        two.keyboard.type("kk")  # the first agrees, and the second would overrule unseen
        expect(two.get_by_role("alert")).to_contain_text("changed elsewhere")
        assert [(row["decision"], row["text"][-6:]) for row in rows_in(saved)] == [
            ("keep", "Truly."),
            ("reject", ""),
        ]
        two.wait_for_timeout(1100)  # as long as it takes to read
        two.keyboard.type("kr")
        expect(one.locator(".line").nth(2)).to_contain_text("Rejected")
        one.keyboard.press("u")  # of a decision that the other tab has since replaced
        expect(one.get_by_role("alert")).to_contain_text("so that stands")
    assert verdicts_in(saved) == {"mill-01": "keep", "mill-02": "keep", "mill-03": "reject"}


def test_a_correction_stays_text_and_is_not_lost_or_taken_for_keys(visit, expect, faulty, saved):
    with serve(faulty, saved) as review:
        page = visit(review.url)
        page.keyboard.type("ne")
        page.get_by_label("Corrected text").fill(f"={MARKUP}")
        for place in (
            ".opener >> nth=3",
            ".chips button >> nth=0",
            "th.id button",
            ".picture >> nth=0",
        ):
            page.locator(place).click()  # which must not throw it away
            expect(page.get_by_label("Corrected text")).to_be_focused()
        page.locator("h1").click()
        page.keyboard.type("r")
        page.keyboard.press("Backspace")
        page.keyboard.press("Enter")
        expect(page.locator(".transcript")).to_have_text(f"={MARKUP}")
        page.reload()
        expect(page.locator(".words").first).to_have_text(f"={MARKUP}")
        expect(page.locator(".was")).to_contain_text("The old mill wakes at dawn.")
        assert (page.locator("img").count(), rows_in(saved)[0]["text"]) == (0, f"'={MARKUP}")
        page.keyboard.press("u")
        expect(page.locator(".transcript")).to_have_text("The old mill wakes at dawn.")
        assert rows_in(saved) == []
        page.keyboard.down("k")
        page.keyboard.down("k")  # held
        page.keyboard.up("k")
        page.keyboard.press("Control+k")
        page.keyboard.type("e more")
        expect(page.get_by_label("Corrected text")).to_have_value("Is the wheel turning yet? more")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("mill-02 may not have been saved")
    expect(page.get_by_label("Corrected text")).to_have_value("Is the wheel turning yet? more")
    assert verdicts_in(saved) == {"mill-01": "keep"}


def test_findings_arrive_without_closing_the_clip(visit, expect, faulty, saved, monkeypatch):
    allowed = threading.Event()
    monkeypatch.setattr(reviews, "_PATIENCE", 0)
    monkeypatch.setattr(
        job, "measure", lambda *a, **k: allowed.wait() and measuring.measure(*a, **k)
    )
    with voxmill.review(faulty, saved, wait=False) as review:
        page = visit(review.url)
        page.locator(".opener").nth(4).click()
        expect(page.locator(".progress")).to_contain_text("You can listen")
        lost = []  # one request for the findings, which is made again
        page.route("**/overview?*", lambda r: r.fallback() if lost else lost.append(r) or r.abort())
        allowed.set()
        expect(page.locator(".flags")).to_contain_text("mill-03")
        expect(page.locator(".progress")).to_be_hidden()
        expect(page.get_by_role("button", name="Duration")).to_be_visible()
        expect(page.locator(".line").first.locator("td")).to_have_count(page.locator("th").count())


class Forwarding(socketserver.BaseRequestHandler):
    """What `ssh -L` does."""

    def handle(self):
        def pass_on(source, sink):
            with suppress(OSError):
                while data := source.recv(2**16):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        with suppress(OSError), socket.create_connection(self.server.target) as far:
            threading.Thread(target=pass_on, args=(self.request, far), daemon=True).start()
            pass_on(far, self.request)


def test_through_a_forwarded_port(visit, expect, faulty, saved):
    with (
        serve(faulty, saved) as review,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forwarding) as tunnel,
    ):
        tunnel.target, tunnel.daemon_threads = ("127.0.0.1", review.port), True
        threading.Thread(target=tunnel.serve_forever, daemon=True).start()
        page = visit(
            review.url.replace(f"127.0.0.1:{review.port}", f"localhost:{tunnel.server_address[1]}")
        )
        page.keyboard.type("nr")
        expect(page.locator("audio[src^='audio/1?']")).to_have_js_property("ended", True)
        tunnel.shutdown()
    assert verdicts_in(saved) == {"mill-01": "reject"}
