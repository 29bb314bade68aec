"""The audit's page and the notebook displays, in Chromium."""

import shutil
from dataclasses import replace
from urllib.parse import urlencode

import numpy as np
import pytest
from audit.faults import clips_in, noise, plant, write
from review.queried import QUERIES, ROWS

import voxmill
from browsers import PATIENT
from support import DEMO, write_list
from voxmill._audit import page as pages
from voxmill._audit.page import html_of
from voxmill._corpus.decisions import DecisionFile, read_decisions
from voxmill._formats.decision_lists import Decision

pytestmark = pytest.mark.heavy

MARKUP = "</script><!--<script><img src=x onerror=alert(1)>&amp;$title"
CLIPS = clips_in(DEMO)
BRIGHTEST = """c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data
    .reduce((most, value, at) => at % 4 ? most : Math.max(most, value), 0)"""


@pytest.fixture
def visit(browser):
    """Open a file, and at the end see that it said nothing and asked for nothing."""
    context, events = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []

    def open_file(path, view=""):
        page = context.new_page()
        page.on("request", lambda r: r.url == path.as_uri() or events.append(r.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: events.append(str(happened)))
        page.add_init_script(PATIENT)
        page.goto(f"{path.as_uri()}#{view}")
        return page

    yield open_file
    context.close()
    assert events == []


@pytest.fixture
def page_of(tmp_path):
    def save(source, **options):
        voxmill.audit(source, **options).save_html(tmp_path / "page.html")
        return tmp_path / "page.html"

    return save


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder, clips = tmp_path_factory.mktemp("corpus"), [*CLIPS]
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


def test_it_finds_the_rows_that_the_server_does(expect, visit, page_of):
    page = visit(page_of(ROWS, only="duplicate"))
    for query, rows in QUERIES:
        with page.expect_event("load"):
            page.evaluate("view => location.hash = view", urlencode(query, doseq=True))
        expect(page.get_by_role("status")).not_to_be_empty()
        assert page.locator(".opener").all_inner_texts() == [f"u{row}" for row in rows], query


def test_filters_combine_and_survive_a_reload_with_the_position(expect, visit, page_of):
    many = [
        {"id": f"u{n}", "audio": (CLIPS[n % 12].samples, 22050), "speaker": f"s{n % 2 and n % 150}"}
        for n in range(300)
    ]
    page = visit(page_of(many, only="duplicate"))
    expect(page.locator(".speakers h2")).to_have_text("76 speakers")
    page.locator(".sorts").get_by_text("Name").click()
    expect(page.locator(".speakers .choice .name")).to_have_text(
        ["s0", *(f"s{n}" for n in range(1, 150, 2))]
    )
    page.get_by_role("button", name="Duration").click()
    page.get_by_label("Find a speaker").fill("s1")
    page.get_by_title("s1", exact=True).first.click()  # and not s11
    expect(page.locator("td.speaker")).to_have_text(["s1"] * 2)
    page.get_by_label("Find a speaker").fill("")
    page.locator(".speakers").get_by_title("s0", exact=True).click()
    page.locator(".findings .choice").click()
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("status")).to_have_text("26–50 of 145")
    page.locator(".opener").nth(3).click()
    expect(page.locator(".detail")).to_be_visible()
    shown = page.locator(".opener").all_inner_texts()
    page.reload()
    expect(page.locator("code.id")).to_have_text(shown[3])
    assert page.locator(".opener").all_inner_texts() == shown
    expect(page.get_by_role("status")).to_have_text("26–50 of 145")
    seconds = [float(text) for text in page.locator("td.seconds").all_inner_texts()]
    assert seconds == sorted(seconds, reverse=True) != seconds[::-1]


def test_open_and_play_by_keyboard_even_after_a_click(expect, visit, report):
    page = visit(report)
    expect(page.locator(".opener")).to_have_count(12)
    page.keyboard.press("/")
    page.keyboard.type("mill-0")
    for key in ("Enter", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator(".opener:focus")).to_have_text("mill-03")
    assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    page.keyboard.press("Enter")
    expect(page.locator(".flags")).to_contain_text("at the ceiling")
    expect(page.locator("canvas")).to_have_attribute("height", "96")
    said = page.locator(".transcript").inner_text().lower()
    assert "".join(page.locator(".tokens span").all_inner_texts()) == said.replace(" ", "␣")
    assert page.locator("canvas").evaluate(BRIGHTEST) > 240
    assert page.locator("svg.pitch path").last.get_attribute("d").count("L") > 10
    expect(page.locator("audio")).to_have_js_property("ended", True)
    seconds = float(page.locator(".line:has([aria-expanded=true]) .seconds").inner_text())
    assert page.locator("audio").evaluate("a => a.currentTime") == pytest.approx(seconds, abs=0.2)
    page.keyboard.press("c")
    expect(page.get_by_role("alert")).to_have_text("Copied mill-03")
    assert page.evaluate("navigator.clipboard.readText()") == "mill-03"
    expect(page.locator("code.file")).to_have_text("mill-03.wav")

    for n, place in enumerate((".picture", ".play", ".transcript", "h1"), 4):
        page.locator(place).click()
        page.keyboard.press("ArrowDown")
        expect(page.locator("code.id")).to_have_text(f"mill-0{n}")
    page.locator(".picture").click()
    page.get_by_label("Sort").focus()
    page.keyboard.press("Escape")
    expect(page.locator(".detail")).to_have_count(0)
    expect(page.locator(".opener:focus")).to_have_text("mill-07")


def test_decisions_are_kept_by_the_browser_and_downloaded(expect, visit, page_of, rows, tmp_path):
    earlier = {"gone": Decision("reject"), "mill-04": Decision("keep", "=old")}
    DecisionFile(tmp_path / "earlier.csv").save(earlier)
    rows = [rows[0] | {"id": "007"}, *rows[1:]]
    path = page_of(rows, only="clipped", decisions=tmp_path / "earlier.csv")
    one, two = visit(path), visit(path)
    expect(one.locator(".words").nth(3)).to_have_text("=old")
    one.keyboard.type("nrke")
    one.get_by_label("Corrected text").fill('=1+1, "é"')
    one.keyboard.press("Enter")
    expect(two.locator(".words").nth(2)).to_have_text('=1+1, "é"')
    two.keyboard.type("nr")
    expect(two.locator("code.id")).to_have_text("mill-06")
    expect(one.locator(".line").nth(4)).to_contain_text("Rejected")
    one.reload()
    with one.expect_download() as download:
        one.get_by_role("button", name="Download decisions").click()
    download.value.save_as(saved := tmp_path / "decisions.csv")
    assert read_decisions(saved) == earlier | {
        "007": Decision("reject"),
        "mill-02": Decision("keep"),
        "mill-03": Decision("keep", '=1+1, "é"', "clipped"),
        "mill-05": Decision("reject"),
    }
    assert "\n'007,reject" in saved.read_text("utf-8")
    assert ",\"'=1+1" in saved.read_text("utf-8")


def test_a_clip_that_an_earlier_audit_listed_is_new(expect, visit, page_of, rows, tmp_path):
    DecisionFile(tmp_path / "earlier.csv").save({"mill-04": Decision("flagged", findings="asr")})
    page = visit(page_of(rows, only="silent", decisions=tmp_path / "earlier.csv"))
    page.get_by_role("button", name="New").click()
    expect(page.locator(".opener")).to_have_text(["mill-04"])
    page.keyboard.type("n")
    expect(page.locator(".detail")).to_contain_text("An audit listed it (asr)")


def test_downloaded_decisions_follow_rows_that_have_no_names(expect, visit, page_of, tmp_path):
    clips = sorted((DEMO / "wavs").glob("*.wav"))[:4]
    rows = [{"audio": clip.read_bytes(), "text": clip.stem} for clip in clips]
    page = visit(page_of(rows[1:], only="clipped"))
    expect(page.locator(".words").first).to_have_text("mill-02")
    page.keyboard.type("nr")
    expect(page.locator("code.id")).to_have_text("1")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download decisions").click()
    download.value.save_as(saved := tmp_path / "decisions.csv")
    store = voxmill.prepare(rows, tmp_path / "store", "audio", exclude=saved)
    assert store.table["text"].to_pylist() == ["mill-01", "mill-03", "mill-04"]


def test_markup_stays_text_at_any_width_and_in_both_themes(expect, visit, report):
    page = visit(report)
    page.locator(".opener").last.click()
    for place in ("td.speaker", ".transcript", ".speakers .name", "code.id"):
        expect(page.locator(place).last).to_have_text(MARKUP)
    expect(page.locator(".opener").last).to_have_text(f"{MARKUP[:8]}…{MARKUP[-17:]}")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)
    for width in (1400, 1201, 1041, 900, 761, 360):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator(".words").first.bounding_box()["width"] > 200, width

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_role("button", name="Light / dark").click()
    assert background() == light


def test_a_duplicate_is_heard_beside_its_original(expect, visit, page_of):
    page = visit(page_of(ROWS, only="duplicate"), "open=9")
    expect(page.locator("code.original")).to_have_text("u1")
    page.keyboard.press("o")
    expect(page.locator(".original audio")).to_have_js_property("ended", True)
    expect(page.locator("audio").first).to_have_js_property("currentTime", 0)


def test_faint_sounds_are_dark_and_a_long_clip_is_whole(expect, visit, page_of):
    late = np.concatenate([noise(70 * 16000, -70), noise(160, -10), noise(8000, -70)])
    sounds = [np.zeros(16000), noise(16000, -60), late]
    page = visit(page_of([{"id": str(n), "audio": (own, 16000)} for n, own in enumerate(sounds)]))
    for n, (least, most) in enumerate([(0, 10), (11, 83), (200, 255)]):  # magenta has 122
        page.locator(".opener").nth(n).click()
        expect(page.get_by_label(f"Spectrogram of {n}")).to_have_attribute("height", "96")
        assert least <= page.locator("canvas").evaluate(BRIGHTEST) <= most
    page.wait_for_function("() => document.querySelector('audio').duration > 70.4")


def test_it_calls_clean_only_what_was_checked(expect, visit, page_of, tmp_path):
    clips = [plant(clip, "pitch", 0) if n % 3 == 0 else clip for n, clip in enumerate(CLIPS)]
    unnamed = write(tmp_path / "corpus", [replace(clip, speaker="") for clip in clips])
    page = visit(page_of(unnamed, only="pitch,clipped"))
    expect(page.locator(".clean")).to_contain_text("Nothing was flagged, with 1 of the")
    none, partly, unmade = page.locator(".findings .aside").all_inner_texts()
    assert (none, partly) == (
        "None found: Clipped",
        "Not checked in some or all clips: Unusual pitch",
    )
    assert unmade.startswith("Not checked: ")
    assert "Silent" in unmade


def test_ids_are_whole_and_what_is_empty_is_left_out(expect, visit, page_of, rows):
    untold = [{"id": f"common_voice_en_4320519{n}", "audio": rows[n]["audio"]} for n in range(3)]
    page = visit(page_of(untold))
    page.locator(".opener").first.click()
    expect(page.locator("canvas")).to_be_visible()
    assert page.locator(".opener").first.evaluate("b => b.scrollWidth <= b.clientWidth")
    assert page.locator("th.text, .pager button:visible").count() == 0


def test_a_page_keeps_to_its_budget_and_says_what_it_lacks(
    expect, visit, page_of, rows, monkeypatch
):
    monkeypatch.setattr(pages, "FILE_BYTES", 200_000)
    many = [rows[n % 11] | {"id": f"u{n}"} for n in range(60)]
    path = page_of(many, only="duplicate")
    assert path.stat().st_size < 280_000  # with the style and script
    heard = path.read_text("utf-8").count("data:audio/")
    page = visit(path, "from=50")
    expect(page.get_by_role("status")).to_have_text("51–60 of 60")
    expect(page.locator(".notes")).to_contain_text(f"no sound for {60 - heard} of 60 clips")
    expect(page.locator(".notes")).to_contain_text("voxmill review")
    page.locator(".opener").last.click()
    expect(page.locator(".detail")).to_contain_text("no picture or sound")


def test_a_table_that_is_too_large_has_fewer_rows_and_whole_texts(
    expect, visit, page_of, rows, monkeypatch
):
    monkeypatch.setattr(pages, "FILE_BYTES", 20_000)
    random = np.random.default_rng(0)
    texts = [f"{random.bytes(200).hex()} end{n}." for n in range(300)]
    many = [
        {"id": f"u{n}", "audio": (noise(999 + n, -20), 8000), "text": texts[n]} for n in range(300)
    ]
    many[299] |= {"audio": rows[2]["audio"]}
    page = visit(page_of(many, only="clipped"), "search=end299.")
    expect(page.locator("mark")).to_have_text("end299.")
    expect(page.locator(".notes")).to_contain_text("of the 300 utterances")


def test_several_displays_in_one_notebook(expect, visit, rows, tmp_path):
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
    expect(row.locator("canvas")).to_have_attribute("width", str(len(store[0]["mel"])))
    expect(row.locator("audio")).to_have_count(1)
    expect(silent.locator(".transcript")).to_have_text(MARKUP)
    expect(silent.locator(".detail")).to_contain_text("no audio to play")
    expect(sentence.locator(".tokens span")).to_have_count(len(text[5]["tokens"]))
    expect(sentences.locator("dd").first).to_have_text("300")
    expect(audit.get_by_role("button", name="Clipped")).to_be_visible()
    whole.locator(".opener").first.click()
    expect(whole.locator("canvas")).to_have_attribute("height", "80")
    page.wait_for_function("() => document.querySelectorAll('iframe')[2].offsetHeight < 300")
