"""A real Ray cluster: a head, and worker nodes that are killed."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import known_times as known
import voxmill
from support import add_clip, contents, crashing_on, make_corpus, python, write_list

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def cluster(s3_server, tmp_path_factory):
    from servers import Ray

    folder = Path(tempfile.mkdtemp(prefix="ray"))  # short, for its sockets' paths
    ray = Ray(folder, crashing_on("poison", tmp_path_factory.mktemp("ray") / "site"))
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in ray.environment.items():
                patch.setenv(name, value)
            ray.node = ray.add_node(2)
            yield ray
    finally:
        ray.stop()
        shutil.rmtree(folder, ignore_errors=True)


def on_ray(cluster, corpus, store, *options):
    call = ["prepare", corpus, store, "--recipe", "fastpitch", "--ray", cluster.address, *options]
    return python("-m", "voxmill", *call)


def test_ray_and_threads_give_one_store_in_a_bucket(cluster, s3_server, bucket, corpus, tmp_path):
    (corpus / "wavs/clip004.wav").write_bytes(b"broken")
    s3_server.client().put(str(corpus), f"{bucket}/corpus", recursive=True)
    words = write_list(tmp_path, ["MILL  M IH1 L"], "words")
    on_ray(cluster, f"{bucket}/corpus", f"{bucket}/s", "--set", f"text.dictionary={words}")
    chosen = voxmill.recipe("fastpitch", {"text.dictionary": words})
    expected = voxmill.prepare(corpus, tmp_path / "s", chosen)
    assert contents(voxmill.open(f"{bucket}/s")) == contents(expected)


def test_ray_and_threads_learn_the_same_durations(cluster, bucket, tmp_path):
    corpus = known.write_corpus(tmp_path / "corpus", [known.made_up(n) for n in range(10)])
    on_ray(cluster, corpus, f"{bucket}/s", "--set", "text.alignments=learn")
    chosen = voxmill.recipe("fastpitch", {"text.alignments": "learn"})
    expected = voxmill.prepare(corpus, tmp_path / "s", chosen)
    assert contents(voxmill.open(f"{bucket}/s")) == contents(expected)
    assert "durations" in expected[0]


def test_a_clip_that_crashes_every_worker_is_rejected_by_name(cluster, tmp_path):
    corpus = tmp_path / "c"
    write_list(corpus, [*make_corpus(corpus, 2), f"poison|{add_clip(corpus, 'poison', 9)}"])
    on_ray(cluster, corpus, tmp_path / "s")
    store = voxmill.open(tmp_path / "s")
    assert store.ids == ["clip000", "clip001"]
    assert "line 3: it crashed" in store.rejected[0]["reason"]


def test_a_killed_worker_and_a_killed_node_change_nothing(cluster, tmp_path):
    """Some clips are commands that wait at a gate, so that each kill comes in mid-task."""
    from servers import end, wait_for

    corpus, gate, arrivals = tmp_path / "c", tmp_path / "gate", tmp_path / "arrivals"
    lines = [line.split("|") for line in make_corpus(corpus, 200)]
    (corpus / "metadata.csv").unlink()
    waiting = f"echo $PPID >> {arrivals}; until [ -e {gate} ]; do sleep 0.1; done; cat"
    sources = [f"{name} wavs/{name}.wav" for name, _ in lines]
    sources[100] = f"clip100 {waiting} wavs/clip100.wav |"
    write_list(corpus, sources, "wav.scp")
    write_list(corpus, map(" ".join, lines), "text")
    arrivals.touch()

    def worker_of(attempt):
        wait_for(lambda: len(arrivals.read_text().split()) >= attempt, f"attempt {attempt}")
        return int(arrivals.read_text().split()[attempt - 1])

    with ThreadPoolExecutor() as pool:
        run = pool.submit(on_ray, cluster, corpus, tmp_path / "s", "--run-commands")
        try:
            os.kill(worker_of(1), 9)
            worker_of(2)
            end(cluster.node)
            cluster.node = cluster.add_node(2)
            worker_of(3)
        finally:
            gate.touch()
        run.result()
    expected = voxmill.prepare(corpus, tmp_path / "t", "fastpitch", run_commands=True)
    assert contents(voxmill.open(tmp_path / "s")) == contents(expected)
    assert len(expected) == 200


def test_a_cluster_that_is_not_there_is_a_wrong_call(cli, corpus, tmp_path):
    from servers import HOST, free_ports

    address = f"{HOST}:{free_ports(1)[0]}"
    said = cli("prepare", corpus, tmp_path / "s", "--recipe=fastpitch", "--ray", address, status=2)
    assert f"Cannot connect to Ray at '{address}'" in said.err


def test_a_scripts_own_function_runs_on_the_workers(cluster, corpus, tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, sys, voxmill\n"
        "@voxmill.feature(shape=(2,), dtype='int32')\n"
        "def where(samples):\n"
        "    return len(samples), os.getpid()\n"
        "chosen = voxmill.recipe('asr', {'features.where': where})\n"
        "voxmill.prepare('corpus', 's', chosen, ray=sys.argv[1])\n"
        "print(os.getpid())"
    )
    driver = int(python("script.py", cluster.address, cwd=tmp_path).stdout)
    found = [
        (row["where"][0] - row["samples"], row["where"][1] == driver)
        for row in voxmill.open(tmp_path / "s")
    ]
    assert found == [(0, False)] * 12


def test_wordless_errors_end_the_run_and_stale_results_are_found(cluster, corpus, tmp_path):
    (tmp_path / "script.py").write_text(
        "import pathlib, sys, threading, voxmill\n"
        "knob = pathlib.Path('knob').absolute()\n"
        "class Odd(BaseException):\n"
        "    pass\n"
        "@voxmill.feature(shape=(1,))\n"
        "def level(samples):\n"
        "    if knob.read_text() == 'odd':\n"
        "        raise Odd(threading.Lock())\n"
        "    if knob.read_text() == 'memory':\n"
        "        raise MemoryError\n"
        "    return int(knob.read_text())\n"
        "chosen = voxmill.recipe('asr', {'features.level': level})\n"
        "import ray; ray.init(sys.argv[1], log_to_driver=False)\n"
        "for word in ('memory', 'odd', '2', '3'):\n"
        "    knob.write_text(word)\n"
        "    try:\n"
        "        store = voxmill.prepare('corpus', 's', chosen, ray=sys.argv[1])\n"
        "        print({int(row['level'][0]) for row in store})\n"
        "    except voxmill.VoxmillError as error:\n"
        "        print(type(error).__name__, 'with Odd' in str(error))\n"
    )
    said = python("script.py", cluster.address, cwd=tmp_path).stdout.splitlines()
    assert said[-4:] == ["RejectedError False", "VoxmillError True", "{2}", "{3}"]


def test_ray_and_threads_cut_recordings_in_a_bucket_alike(cluster, s3_server, bucket, tmp_path):
    from long_recordings import read_aloud

    for number in range(2):
        talk = read_aloud([known.made_up(8 * number + n) for n in range(8)])
        talk.write(tmp_path / f"r/talk{number}.flac", "\n".join(talk.texts) if number else None)
    s3_server.client().put(str(tmp_path / "r"), f"{bucket}/r", recursive=True)
    python("-m", "voxmill", "segment", f"{bucket}/r", f"{bucket}/c", "--ray", cluster.address)
    clips = voxmill.segment(tmp_path / "r", tmp_path / "c").clips
    store = voxmill.prepare(f"{bucket}/c", tmp_path / "s", "kaldi-fbank")
    rows = store.table.select(["id", "score"]).to_pylist()
    assert rows == [{"id": clip["id"], "score": clip["score"]} for clip in clips]
