"""The audit's page and the notebook displays, in Chromium."""

import shutil
from dataclasses import replace

import pytest
from audit.faults import clips_in, plant, write

import voxmill
from support import DEMO, write_list
from voxmill._audit import page as pages
from voxmill._audit.page import html_of

pytestmark = pytest.mark.heavy

MARKUP = "</script><!--<script><img src=x onerror=alert(1)>&amp;$title"
QUIETLY = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
).split()


@pytest.fixture(scope="module")
def api():
    from playwright import sync_api

    sync_api.expect.set_options(timeout=30_000)
    return sync_api


@pytest.fixture(scope="module")
def browser(api):
    with api.sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        assert path, "these tests need chromium on PATH"
        yield playwright.chromium.launch(executable_path=path, args=QUIETLY)


@pytest.fixture
def visit(browser):
    """Open a file, and at the end see that it said nothing and asked for nothing."""
    context, events = browser.new_context(), []

    def open_file(path):
        page = context.new_page()
        page.on("request", lambda r: r.url == path.as_uri() or events.append(r.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: events.append(str(happened)))
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert events == []


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder, clips = tmp_path_factory.mktemp("corpus"), clips_in(DEMO)
    clips[2], clips[6] = plant(clips[2], "clipped", 1), plant(clips[6], "quiet", 0)
    write(folder, clips)
    rows = [{"id": c.id, "audio": folder / f"{c.id}.wav", "text": c.text} for c in clips]
    rows = [row | {"speaker": "ann"} for row in rows]
    return [*rows[:11], rows[11] | dict.fromkeys(("id", "text", "speaker"), MARKUP)]


@pytest.fixture(scope="module")
def report(rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "audit.html"
    voxmill.audit(rows, recipe="fastpitch", only="clipped,quiet,dropped_characters").save_html(path)
    return path


def test_filter_search_and_sort(api, visit, report):
    page = visit(report)
    ids = page.locator(".opener")
    api.expect(ids).to_have_count(12)
    api.expect(page.locator(".histogram h2")).to_have_text(
        ["Duration", "Speaking rate", "Pitch", "Loudness"]
    )
    for descending in (True, False):
        page.get_by_role("button", name="Duration").click()
        seconds = [float(text) for text in page.locator("td.seconds").all_inner_texts()]
        assert seconds == sorted(seconds, reverse=descending) != seconds[::-1]
    page.get_by_role("button", name="Very quiet").click()
    api.expect(ids).to_have_text(["mill-07"])
    page.get_by_role("button", name="Very quiet ×").click()
    page.get_by_role("searchbox").fill("ANN clipped")
    api.expect(ids).to_have_text(["mill-03"])
    page.get_by_role("searchbox").fill("no such words")
    api.expect(page.get_by_role("status")).to_have_text("No utterance matches.")


def test_open_and_play_by_keyboard(api, visit, report):
    page = visit(report)
    api.expect(page.locator(".opener")).to_have_count(12)
    page.keyboard.press("/")
    page.keyboard.type("mill-0")
    while not page.locator(".opener:focus").count():
        page.keyboard.press("Tab")
        assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    api.expect(page.locator(".flags")).to_contain_text("at the ceiling")
    said = page.locator(".transcript").inner_text().lower()
    assert "".join(page.locator(".tokens span").all_inner_texts()) == said.replace(" ", "␣")
    api.expect(page.locator("canvas")).to_have_attribute("height", "96")
    pixels = "c => new Set(c.getContext('2d').getImageData(0, 0, c.width, c.height).data).size"
    assert page.locator("canvas").evaluate(pixels) > 30
    assert page.locator("svg.pitch path").last.get_attribute("d").count("L") > 10

    for key in ("Tab", "Space"):
        page.keyboard.press(key)
    api.expect(page.locator("audio")).to_have_js_property("ended", True)
    seconds = float(page.locator(".line:has([aria-expanded=true]) .seconds").inner_text())
    assert page.locator("audio").evaluate("a => a.currentTime") == pytest.approx(seconds, abs=0.2)
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Escape")
    api.expect(page.locator(".detail")).to_have_count(0)
    api.expect(page.locator(".opener:focus")).to_have_text("mill-03")


def test_markup_stays_text_at_any_width_and_in_both_themes(api, visit, report):
    page = visit(report)
    page.locator(".opener").last.click()
    for place in ("td.speaker", ".transcript", ".speakers .name"):
        api.expect(page.locator(place).last).to_have_text(MARKUP)
    api.expect(page.locator(".facts span").first).to_have_text(MARKUP)  # the id, which is long
    api.expect(page.locator(".opener").last).to_have_text(f"{MARKUP[:8]}…{MARKUP[-17:]}")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_role("button", name="Light / dark").click()
    assert background() == light


def test_ids_are_whole_and_what_is_empty_is_left_out(api, visit, rows, tmp_path):
    untold = [{"id": f"common_voice_en_4320519{n}", "audio": rows[n]["audio"]} for n in range(3)]
    voxmill.audit(untold).save_html(tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    page.locator(".opener").first.click()
    api.expect(page.locator("canvas")).to_be_visible()
    assert page.locator(".opener").first.evaluate("b => b.scrollWidth <= b.clientWidth")
    assert page.locator("th.text, .pager button").count() == 0


def test_a_page_keeps_to_its_budget_and_says_what_it_lacks(api, visit, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "FILE_BYTES", 200_000)
    many = [rows[n % 11] | {"id": f"u{n}"} for n in range(60)]
    voxmill.audit(many).save_html(tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 240_000  # with the style and script
    page = visit(tmp_path / "page.html")
    for _ in range(2):
        page.get_by_role("button", name="Next").click()
    api.expect(page.get_by_role("status")).to_have_text("51–60 of 60")
    page.locator(".opener").last.click()
    api.expect(page.locator(".detail")).to_contain_text("no picture or sound")


def test_several_displays_in_one_notebook(api, visit, rows, tmp_path):
    store = voxmill.prepare(rows, tmp_path / "store", "fastpitch")
    gone = write(tmp_path / "gone", [replace(c, text=MARKUP) for c in clips_in(DEMO)[:3]])
    mute = voxmill.prepare(gone, tmp_path / "mute", "fastpitch")
    shutil.rmtree(gone.parent)
    lines = write_list(tmp_path, [f"{rows[n % 11]['text']} {n}" for n in range(300)], "text.txt")
    recipe = voxmill.recipe("lm", {"text.vocabulary_size": 60})
    text = voxmill.prepare(lines, tmp_path / "text", recipe, layout="text")
    cells = [html_of(store[0]), html_of(mute[0]), html_of(text[5]), html_of(store)]
    cells += [html_of(text), voxmill.audit(store)._repr_html_()]
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f"<!doctype html><meta charset=utf-8>{''.join(cells)}", "utf-8")

    page = visit(notebook)
    row, silent, sentence, whole, sentences, audit = map(
        page.frame_locator, (f"iframe >> nth={n}" for n in range(6))
    )
    api.expect(row.locator("canvas")).to_have_attribute("width", str(len(store[0]["mel"])))
    api.expect(row.locator("audio")).to_have_count(1)
    api.expect(silent.locator(".transcript")).to_have_text(MARKUP)
    api.expect(silent.locator(".detail")).to_contain_text("no audio to play")
    api.expect(sentence.locator(".tokens span")).to_have_count(len(text[5]["tokens"]))
    api.expect(sentences.locator("dd").first).to_have_text("300")
    api.expect(audit.get_by_role("button", name="Clipped")).to_be_visible()
    whole.locator(".opener").first.click()
    api.expect(whole.locator("canvas")).to_have_attribute("height", "80")
    assert page.locator("iframe").nth(2).bounding_box()["height"] < 300
