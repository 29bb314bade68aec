"""Who may ask the review's server, and what it answers."""

import io
import json
import shutil
import socket
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection

import numpy as np
import pytest
import soundfile
from review.reviewing import ask, decide, listed, request, serve, verdicts_in

import voxmill
from support import DEMO, shared, write_list
from voxmill._audit import job, measuring
from voxmill._preparation import sources
from voxmill._review import review as reviews
from voxmill._storage.paths import as_path

KEEP = {"expected": None, "decision": {"decision": "keep"}}
REQUESTS = [(path, None) for path in ("", "overview", "speakers", "status", "details/0", "audio/0")]
REQUESTS += [("page", {"query": {}, "count": 5}), ("rows", [0]), ("decision/0", KEEP)]


@pytest.fixture(scope="module")
def review(tmp_path_factory):
    with serve(DEMO, tmp_path_factory.mktemp("review") / "decisions.csv") as running:
        yield running


def heard(review, row):
    return soundfile.read(io.BytesIO(request(review.url, f"audio/{row}").data))


@pytest.mark.parametrize(("path", "body"), REQUESTS)
def test_a_request_needs_the_token_the_host_and_the_origin(review, path, body):
    token = review.url.partition("token=")[2]
    ways = [{"query": q} for q in ("", "token=", f"token={token[:-1]}", "token=%C3%A9%FF")]
    hosts = ("example.com", f"localhost.example.com:{review.port}", "a@localhost", "[", "")
    ways += [{"headers": {"Host": host}} for host in hosts]
    origins = ("http://example.com", "null", f"http://127.0.0.1:{review.port + 1}", "")
    ways += [{"headers": {"Origin": origin}} for origin in origins]
    for way in ways:
        response = request(review.url, path, body, **way)
        assert (response.status, b"mill" in response.data.replace(b"voxmill", b"")) == (403, False)
    assert review.counts["keep"] == 0


@pytest.mark.parametrize("host", ["localhost:9000", "127.0.0.1:9000", "[::1]:9000"])
def test_a_forwarded_port_has_another_number(review, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert request(review.url, "rows", [0], headers=headers).status == 200


@pytest.mark.parametrize(
    "row", ["wavs/mill-01.wav", "mill-01", "..%2Fmetadata.csv", f"{DEMO}/metadata.csv", "-1", "12"]
)
def test_audio_is_served_by_row_and_never_by_path(review, row):
    for path in (f"audio/{row}", f"details/{row}", row):
        assert request(review.url, path).status == 404


def test_it_listens_on_loopback_alone_and_its_page_holds_no_data(review):
    assert review._server.socket.getsockname() == ("127.0.0.1", review.port)
    response = request(review.url, "")
    assert b"mill-01" not in response.data
    assert response.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("decision/0", {"expected": None, "decision": {"decision": "maybe"}}),
        ("decision/0", {"expected": None, "decision": {"decision": "keep", "text": "a\0"}}),
        ("decision/0", {"expected": None, "decision": {"decision": "keep", "text": "\ud800"}}),
        ("page", {"query": {}, "count": 10**6}),
        ("rows", [-1]),
        ("rows", b"\xff"),
    ],
)
def test_a_malformed_request_changes_nothing(review, path, body):
    assert request(review.url, path, body).status == 400
    assert review.counts["undecided"] == 12


def test_a_clip_is_heard_whole_and_can_be_sought_in(review):
    samples, rate = soundfile.read(DEMO / "wavs/mill-04.wav")
    served, served_rate = heard(review, 3)
    assert served_rate == rate
    np.testing.assert_allclose(served, samples, atol=2**-15)
    part = request(review.url, "audio/3", headers={"Range": "bytes=100-199"})
    assert (part.status, part.data) == (206, request(review.url, "audio/3").data[100:200])


@pytest.mark.parametrize(
    "name", ["huggingface/parquet", "webdataset/flac_json", "kaldi/segments", "commonvoice/en"]
)
def test_audio_is_heard_wherever_it_lies(name, saved):
    with serve(shared(f"corpora/{name}"), saved, only="unreadable") as review:
        columns = ask(review, "rows", [5, 0, 3])
        for row, seconds in zip(columns["row"], columns["seconds"], strict=True):
            samples, rate = heard(review, row)
            assert len(samples) / rate == pytest.approx(seconds, abs=0.006)
            assert samples.std() > 1e-3
        assert len(set(columns["file"])) == 3


@pytest.mark.heavy
def test_a_corpus_and_a_store_in_s3_are_heard(bucket, saved):
    for file in [DEMO / "metadata.csv", *DEMO.glob("wavs/*")]:
        as_path(f"{bucket}/corpus/{file.relative_to(DEMO)}").write_bytes(file.read_bytes())
    voxmill.prepare(f"{bucket}/corpus", f"{bucket}/store", "kaldi-fbank")
    for name in ("corpus", "store"):
        with serve(f"{bucket}/{name}", saved) as review:
            assert len(heard(review, 3)[0]) == soundfile.info(DEMO / "wavs/mill-04.wav").frames


@pytest.mark.parametrize("recipe", ["tts", "fastpitch"])
def test_a_recipe_gives_a_corpus_its_tokens(saved, recipe):
    with serve(DEMO, saved, recipe=recipe) as review:
        assert "".join(ask(review, "details/0")["tokens"]).lower().count("mill") == 1


@pytest.mark.parametrize(("recipe", "has_sound"), [("audio", True), ("fastpitch", False)])
def test_a_store_whose_corpus_is_gone(faulty, tmp_path, saved, recipe, has_sound):
    store = voxmill.prepare(faulty, tmp_path / "store", recipe)
    shutil.rmtree(faulty)
    with serve(store.path, saved) as review:
        assert ask(review, "details/0")["shades"]
        assert request(review.url, "audio/0").status == (200 if has_sound else 404)
        decide(review, 4, "reject")
    assert store.exclude(saved).ids == [name for name in store.ids if name != "mill-05"]


def test_a_clip_that_cannot_be_read_says_why_and_can_be_rejected(faulty, saved):
    (faulty / "wavs/mill-02.wav").write_bytes(b"<html>")
    with serve(faulty, saved) as review:
        assert "mill-02.wav" in ask(review, "details/1")["fault"]
        decide(review, 1, "reject")


def test_rows_that_prepare_would_reject_can_be_heard_but_no_command_is_run(faulty, saved, tmp_path):
    rows = [{"id": name, "audio": DEMO / "wavs/mill-01.wav", "text": name} for name in "ab"]
    with serve(rows, saved) as review:
        assert listed(review, check=["rejected"]) == ["a", "b"]
        assert len(heard(review, 1)[0]) == soundfile.info(rows[0]["audio"]).frames
    (faulty / "metadata.csv").unlink()
    write_list(faulty, ["a touch ran && cat wavs/mill-01.wav |", "b wavs/mill-02.wav"], "wav.scp")
    with suppress(voxmill.VoxmillError), serve(faulty, saved) as review:
        assert ask(review, "details/0")["fault"]
    assert not (faulty / "ran").exists()


def test_a_row_that_repeats_an_id_cannot_decide_for_the_other(saved):
    row = {"id": "a", "audio": DEMO / "wavs/mill-01.wav", "text": "The mill."}
    with serve([row, row], saved) as review:
        assert request(review.url, "decision/1", KEEP).status == 400
        decide(review, 0, "keep")
        assert [bool(each) for each in ask(review, "rows", [0, 1])["decision"]] == [True, False]


def test_a_decision_that_cannot_be_written_is_not_taken(faulty, saved, monkeypatch):
    def full(*args, **options):
        raise OSError(28, "No space left on device")

    with serve(faulty, saved) as review:
        monkeypatch.setattr("voxmill._corpus.decisions.write_atomically", full)
        response = request(review.url, "decision/0", KEEP)
        assert (response.status, response.data[:9]) == (500, b"Not saved")
        assert review.counts["keep"] == 0
        monkeypatch.undo()
        decide(review, 1, "keep")
    assert verdicts_in(saved) == {"mill-02": "keep"}


def test_two_servers_on_one_file_lose_no_decision(faulty, saved):
    with serve(faulty, saved) as one, serve(faulty, saved) as two:

        def work(review, rows):
            for row in rows:
                decide(review, row, "keep")

        threads = [
            threading.Thread(target=work, args=((one, two)[n % 2], range(n, 12, 4)))
            for n in range(4)
        ]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert len(verdicts_in(saved)) == one.counts["keep"] == two.counts["keep"] == 12
        stale = {"expected": None, "decision": {"decision": "reject"}}
        assert not ask(one, "decision/1", stale)["saved"]


def test_a_restart_listens_again_only_if_something_has_changed(faulty, saved, monkeypatch):
    monkeypatch.setattr(sources, "_SETTLED_NANOSECONDS", 0)
    runs = []
    monkeypatch.setattr(
        job, "measure", lambda *a, **k: runs.append(1) or measuring.measure(*a, **k)
    )

    def restart(**options):
        with serve(faulty, saved, **options) as review:
            page = ask(review, "page", {"query": {}, "count": 12})
            return (
                page,
                ask(review, "overview") | {"identity": ""},
                listed(review, check=["duplicate"]),
            )

    assert restart() == restart()
    assert (len(runs), restart()[2]) == (1, ["mill-05", "mill-07"])
    shutil.copyfile(DEMO / "wavs/mill-07.wav", faulty / "wavs/mill-07.wav")
    assert restart()[2] == ["mill-05"]
    listing = faulty / "metadata.csv"
    listing.write_text(listing.read_text().replace("dawn", "dusk"))
    restart()
    assert restart(skip="duplicate")[2] == []
    saved.with_name(".decisions.csv.audit").write_bytes(b"damaged")
    restart(skip="duplicate")
    assert len(runs) == 5


def test_clips_can_be_judged_while_the_audit_runs(faulty, saved, monkeypatch):
    allowed = threading.Event()
    monkeypatch.setattr(reviews, "_PATIENCE", 0)
    monkeypatch.setattr(
        job, "measure", lambda *a, **k: allowed.wait() and measuring.measure(*a, **k)
    )
    with voxmill.review(faulty, saved, wait=False) as review:
        assert "You can listen" in ask(review, "status")["progress"]
        assert len(heard(review, 4)[0])
        decide(review, 4, "keep")
        allowed.set()
        review._state.auditing.join()
        assert ask(review, "status")["progress"] is None
        assert listed(review, only=["new"], check=["duplicate"]) == ["mill-05", "mill-07"]
        assert listed(review, decision=["keep"]) == ["mill-05"]


def test_closing_stops_the_audit_and_frees_the_port(faulty, saved, monkeypatch):
    measured, real = [], measuring.measure_audio

    def slowly(audio):
        measured.append(1)
        started.set()
        closed.wait()
        return real(audio)

    started, closed = threading.Event(), threading.Event()
    monkeypatch.setattr(reviews, "_PATIENCE", 0)
    monkeypatch.setattr(measuring, "measure_audio", slowly)
    review = voxmill.review(faulty, saved, wait=False, jobs=1)
    assert started.wait(120)
    review.close()
    closed.set()
    review._state.auditing.join()
    assert len(measured) < 12
    assert not review._state.overview["audited"]
    assert review._server.socket.fileno() == -1


@pytest.mark.parametrize(("path", "body"), [("audio/0", None), ("decision/0", json.dumps(KEEP))])
def test_a_connection_that_outlives_the_review_is_refused(faulty, saved, path, body):
    review = serve(faulty, saved)
    with closing(HTTPConnection("127.0.0.1", review.port, timeout=60)) as early:
        with review:
            early.connect()
            ask(review, "status")  # connections are accepted in order
        early.request("POST" if body else "GET", f"/{path}?{review.url.partition('?')[2]}", body)
        assert early.getresponse().status == 410
    assert verdicts_in(saved) == {}


def test_what_cannot_work_is_refused_before_any_file_is_made(faulty, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "in use" in cli("review", faulty, "--save", "d.csv", "--port", port, status=2).err
    assert "from 1 to" in cli("review", faulty, "--save", "d.csv", "--port", 70000, status=2).err
    assert "no corpus" in cli("review", "nowhere", "--save", "d.csv", status=2).err
    assert "as CSV" in cli("review", faulty, "--save", "d.xlsx", status=2).err
    assert "a folder" in cli("review", faulty, "--save", faulty, status=2).err
    assert "on a disk" in cli("review", faulty, "--save", "memory://a/d.csv", status=2).err
    assert "--save" in cli("review", faulty, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["corpus"]
    own = faulty / "metadata.csv"
    assert "left as it is" in cli("review", faulty, "--save", own, status=2).err
    assert own.read_bytes() == (DEMO / "metadata.csv").read_bytes()
