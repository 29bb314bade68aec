"""Typing ahead of a server that is slow, fails or stops. The page's clock moves only when told."""

import pytest
from review.reviewing import rows_in, serve, verdicts_in

pytestmark = pytest.mark.heavy

FIRST, SECOND = "The old mill wakes at dawn.", "Is the wheel turning yet?"
PAUSE, POLL, STALL = 1001, 2001, 3001  # ms


class Tab:
    """A page on which mill-01 is open."""

    def __init__(self, page, expect):
        self.page, self._expect = page, expect
        self.type, self.press = page.keyboard.type, page.keyboard.press
        self.wait = page.clock.run_for
        self.editor = page.get_by_label("Corrected text")

    def hold(self, path):
        """Return a function that waits for the next such request, and returns it unanswered."""
        held = []
        # With `times`, Playwright lets every held request go when the last route has run out.
        self.page.route(f"**/{path}?*", lambda r: r.fallback() if held else held.append(r))

        def request(*, polling=False):
            for _ in range(3000):
                if held:
                    return held[0]
                if polling:
                    self.wait(POLL)
                self.page.wait_for_timeout(10)
            pytest.fail(f"the page never asked for {path}")

        return request

    def says(self, words):
        self._expect(self.page.get_by_role("alert")).to_contain_text(words)

    def shows(self, name):
        self._expect(self.page.get_by_label(f"Spectrogram of {name}")).to_be_visible()


@pytest.fixture
def review(faulty, saved):
    with serve(faulty, saved, only="silent") as running:
        yield running


@pytest.fixture
def tab(visit, expect, review):
    tab = Tab(visit(review.url, paused=True), expect)
    tab.press("n")
    tab.shows("mill-01")
    return tab


def texts_in(path):
    return [row["text"] for row in rows_in(path)]


def lose_answer(request):
    request.fetch()
    request.abort()


@pytest.mark.parametrize("behind", [["r", "k"], ["u"], ["n"], ["ArrowDown"], ["Escape"]])
def test_keys_behind_a_save_that_fails_do_nothing(behind, tab, saved):
    save = tab.hold("decision/1")
    for key in ("r", "k", *behind):
        tab.press(key)
    save().abort()  # as when a tunnel drops for a moment
    tab.says("Keys are ignored")
    tab.says("mill-02 may not have been saved")
    assert verdicts_in(saved) == {"mill-01": "reject"}
    tab.wait(PAUSE)
    tab.press("k")
    tab.shows("mill-03")
    assert verdicts_in(saved) == {"mill-01": "reject", "mill-02": "keep"}


def test_a_text_that_is_typed_through_a_failure_reaches_no_clip(tab, expect, saved):
    save = tab.hold("decision/0")
    tab.type("re for")
    save().abort()
    tab.says("“for” is not saved")
    for key in " the rook here\n":
        tab.wait(300)
        tab.type(key)
    tab.says("mill-01 may not have been saved")
    tab.wait(PAUSE)
    expect(tab.page.get_by_role("alert")).not_to_contain_text("Keys are ignored")
    tab.press("k")
    tab.shows("mill-02")
    assert (verdicts_in(saved), texts_in(saved)) == ({"mill-01": "keep"}, [""])


def test_a_text_that_is_not_saved_stays_as_it_was_typed(tab, expect, saved):
    save = tab.hold("decision/0")
    tab.type("e one\n")
    save().abort()
    tab.says("may not have been saved")
    tab.type("ke two\n")
    tab.wait(PAUSE)
    tab.press("Enter")
    tab.says("Corrected mill-01")
    assert texts_in(saved) == [f"{FIRST} one"]


def test_an_empty_text_is_refused_and_holds_up_no_key(tab, saved):
    tab.press("e")
    tab.editor.fill("")
    tab.press("Enter")
    tab.says("cannot be empty")
    tab.type("New.\n")
    tab.says("Corrected mill-01")
    assert texts_in(saved) == ["New."]


def test_escape_cancels_a_text_whose_clip_has_not_come(tab, saved):
    save = tab.hold("decision/0")
    tab.type("ke oops")
    tab.press("Escape")
    tab.type("ke fixed\n")
    save().continue_()
    tab.says("Corrected mill-03")
    first, second, third = texts_in(saved)
    assert (first, second, third[-7:]) == ("", "", ". fixed")


@pytest.mark.parametrize("key", ["Control+a", "Home", "Backspace"])
def test_a_text_is_not_saved_if_some_keys_missed_it(key, tab, expect, saved):
    save = tab.hold("decision/0")
    tab.type("ke")
    tab.press(key)
    tab.type("New.\n")
    save().continue_()
    tab.says("some keys missed")
    expect(tab.editor).to_have_value(f"{SECOND}New.")
    assert texts_in(saved) == [""]


@pytest.mark.parametrize("again", ["", "r"])
@pytest.mark.parametrize("fail", [lose_answer, lambda request: request.abort()])
def test_undo_takes_back_the_decision_that_was_not_answered(fail, again, tab, saved):
    save = tab.hold("decision/1")
    tab.type("rr")
    fail(save())
    tab.says("may not have been saved")
    tab.wait(PAUSE)
    tab.type(f"{again}u")
    tab.says("last change to mill-02")
    assert verdicts_in(saved) == {"mill-01": "reject"}
    tab.press("u")
    tab.says("Undid the last change to mill-01")


def test_a_decision_that_was_not_answered_is_not_taken_for_another_tabs(tab, saved):
    save = tab.hold("decision/0")
    tab.page.route("**/status?*", lambda route: route.abort())
    tab.press("r")
    lose_answer(save())
    tab.says("may not have been saved")
    tab.wait(PAUSE)
    tab.press("k")
    tab.says("Kept mill-01")


def test_an_undo_that_was_not_answered_can_be_repeated(tab, saved):
    tab.type("rr")
    tab.shows("mill-03")
    undo = tab.hold("decision/1")
    tab.page.route("**/status?*", lambda route: route.abort())
    tab.press("u")
    lose_answer(undo())
    tab.says("may not have been saved")
    tab.wait(PAUSE)
    tab.press("u")
    tab.says("The last change to mill-02 is gone already")
    assert verdicts_in(saved) == {"mill-01": "reject"}


def test_a_save_that_stalls_says_so_and_the_keys_behind_it_do_nothing(tab, saved):
    save = tab.hold("decision/0")
    tab.press("r")
    request = save()
    tab.wait(STALL)
    tab.says("Waiting for an answer")
    tab.type("rr")
    assert not tab.page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    request.continue_()
    tab.shows("mill-02")
    tab.press("r")
    tab.says("Rejected mill-01. Keys are ignored")
    assert verdicts_in(saved) == {"mill-01": "reject"}
    assert tab.page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")


def test_a_button_decides_only_on_its_own_clip(tab, saved):
    save = tab.hold("decision/0")
    for name in ("keep", "reject"):
        tab.page.locator(f".actions .{name}").click()
    tab.press("ArrowDown")
    save().continue_()
    tab.shows("mill-03")
    assert verdicts_in(saved) == {"mill-01": "keep"}


def test_a_button_corrects_only_its_own_clip(tab, saved):
    save = tab.hold("decision/0")
    for name in ("Keep", "Correct text"):
        tab.page.locator(".actions").get_by_role("button", name=name).click()
    tab.type(" Amen.\n")
    save().continue_()
    tab.says("“Amen.” is not saved")
    assert texts_in(saved) == [""]


def test_a_click_opens_its_row_though_a_sort_comes_first(tab):
    sort = tab.hold("page")
    tab.page.get_by_label("Sort").select_option("-id")
    tab.page.get_by_role("button", name="mill-05").click()
    sort().continue_()
    tab.shows("mill-05")


def test_a_slow_look_for_changes_holds_up_no_key_and_hides_no_change(tab, saved):
    look = tab.hold("status")(polling=True)
    tab.press("k")
    tab.shows("mill-02")
    saved.write_text("id,decision\nmill-01,keep\nmill-03,reject\n")
    save = tab.hold("decision/1")
    tab.type("kk")
    request = save()
    with tab.page.expect_request_finished(lambda each: "/rows?" in each.url):
        look.continue_()
    request.continue_()
    tab.says("mill-03 was changed elsewhere")
    assert verdicts_in(saved)["mill-03"] == "reject"


@pytest.mark.parametrize("stalls", [True, False])
def test_no_decision_falls_on_a_clip_that_has_not_come(stalls, tab, saved):
    tab.page.route("**/details/3?*", lambda route: None if stalls else route.abort())
    tab.page.locator(".actions .reject").dblclick(delay=100)
    tab.type("kkrr")
    tab.page.get_by_role("button", name="mill-04", expanded=True).wait_for()
    if stalls:
        tab.wait(STALL)
    tab.says("has not come")
    tab.says("Keys are ignored")
    assert verdicts_in(saved) == {"mill-01": "reject", "mill-02": "keep", "mill-03": "keep"}


def test_a_sound_that_fails_late_does_not_hide_that_nothing_was_saved(tab, expect, review, saved):
    sound = tab.hold("audio/1")
    tab.press("ArrowDown")
    request = sound()
    review.close()
    tab.press("k")
    tab.says("mill-02 may not have been saved")
    request.continue_()
    expect(tab.page.locator(".player")).to_contain_text("be played. The review does not answer")
    tab.says("mill-02 may not have been saved")
    assert rows_in(saved) == []


def test_a_sound_that_fails_says_why_and_can_be_played_again(tab, expect):
    player = tab.page.locator(".player")
    tab.page.route("**/audio/1?*", lambda route: route.fulfill(status=500, body="It is gone."))
    tab.press("ArrowDown")
    expect(player).to_contain_text("cannot be played. It is gone.")
    tab.page.unroute("**/audio/1?*")
    tab.press("Space")
    expect(player.locator("audio")).to_have_js_property("ended", True)
    expect(player).not_to_contain_text("cannot be played")
