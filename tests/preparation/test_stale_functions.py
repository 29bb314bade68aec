"""A store never keeps or mixes in results that a user's function has ceased to give."""

import importlib.util
import itertools
import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import voxmill
from support import add_clip, contents, make_corpus, write_list
from voxmill._preparation.revalidation import is_stale

HEAD = "import functools, pathlib, voxmill\ndef times(k, x):\n    return k * x\n"
LEVEL = "@voxmill.feature(shape=(1,))\n{}def level(samples):\n    return {}\n"
HIDDEN_EDITS = {
    "partial": "scale = functools.partial(times, KNOB)\n" + LEVEL.format("", "scale(len(samples))"),
    "dict of functions": "WAYS = {'a': lambda x: KNOB * x}\n"
    + LEVEL.format("", "WAYS['a'](len(samples))"),
    "decorator": "def by(k):\n"
    "    return lambda f: functools.wraps(f)(lambda samples: k * f(samples))\n"
    + LEVEL.format("@by(KNOB)\n", "len(samples)"),
    "class": "class Config:\n    k = KNOB\n" + LEVEL.format("", "Config.k * len(samples)"),
    "late dict": "CONFIG = {}\n"
    + LEVEL.format("", "CONFIG['k'] * len(samples)")
    + "CONFIG['k'] = KNOB\n",
    "weights": LEVEL.format(
        "", "int(pathlib.Path(__file__).with_name('weights').read_text()) * len(samples)"
    ),
}


def with_level(function, **others):
    named = {f"features.{name}": each for name, each in {"level": function, **others}.items()}
    return voxmill.recipe("asr", named)


def imported(path):
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("own", path))
    exec(compile(path.read_text(), str(path), "exec"), vars(module))
    return module


def factors(store, name="level"):
    return [row[name][0] / row["samples"] for row in store]


def directories(folder):
    return {path.name for path in (folder / "features").iterdir()}


class Knob:
    """What no hash sees."""

    def __init__(self, function):
        self.function, self.calls = function, 0

        def level(samples):
            self.calls += 1
            return self.function(len(samples))

        self.level = voxmill.feature(shape=(1,))(level)


@pytest.mark.parametrize("edit", HIDDEN_EDITS)
def test_an_edit_that_no_hash_sees_is_computed_again_whole(corpus, tmp_path, edit):
    for knob in (2, 3):
        (tmp_path / "weights").write_text(str(knob))
        (tmp_path / "own.py").write_text(HEAD + HIDDEN_EDITS[edit].replace("KNOB", str(knob)))
        chosen = with_level(imported(tmp_path / "own.py").level)
        assert factors(voxmill.prepare(corpus, tmp_path / "s", chosen)) == [knob] * 12


@pytest.mark.parametrize("declared_first", [True, False])
def test_the_hash_is_of_the_code_that_runs_and_not_of_its_file(tmp_path, declared_first):
    def code(function):
        return with_level(function)["features.level.code"]

    path, declare = tmp_path / "own.py", voxmill.feature(shape=(1,))
    path.write_text("def level(samples):\n    return 2 * len(samples)\n")
    old = imported(path).level
    early = declare(old)
    before = code(early)
    path.write_text("def level(samples):\n    return 30 * len(samples)\n")
    new = code(declare(imported(path).level))
    assert code(early if declared_first else declare(old)) != new
    assert code(early) == before


def test_a_hash_is_as_the_first_release_made_it(tmp_path):
    (tmp_path / "own.py").write_text(HEAD + "K = [2]\n" + LEVEL.format("", "times(K[0], samples)"))
    assert (
        with_level(imported(tmp_path / "own.py").level)["features.level.code"] == "9b152813eb842ea2"
    )


def test_a_worker_does_not_run_a_file_that_was_edited_since(corpus, tmp_path):
    (tmp_path / "own.py").write_text(HEAD + LEVEL.format("", "2"))
    chosen = with_level(f"{tmp_path}/own.py:level")
    (tmp_path / "own.py").write_text(HEAD + LEVEL.format("", "30"))
    with pytest.raises(voxmill.UsageError, match=r"A worker has another .*own\.py:level"):
        voxmill.prepare(corpus, tmp_path / "s", chosen, isolate=True, jobs=1)


def test_twins_under_different_decorators_are_refused(tmp_path):
    (tmp_path / "own.py").write_text(
        HEAD + HIDDEN_EDITS["decorator"].replace("KNOB", "2") + "first = level\n"
        + LEVEL.format("@by(3)\n", "len(samples)")
    )  # fmt: skip
    module = imported(tmp_path / "own.py")
    with pytest.raises(voxmill.UsageError, match="have the same code"):
        with_level(module.level, other=module.first)
    with pytest.raises(voxmill.UsageError, match="have the same code"):
        voxmill.recipe(with_level(module.level), {"features.other": module.first})


def test_each_recipe_runs_its_own_function_though_their_hashes_are_one(corpus, tmp_path):
    one, two = (with_level(Knob(lambda n, k=k: k * n).level) for k in (1, 2))
    assert one == two
    assert one.extract(np.ones(900), 16000)["level"] == [900]
    for factor, chosen in ((2, two), (1, one)):
        store = voxmill.prepare(corpus, tmp_path / "s", chosen)
        assert factors(store) == [factor] * 12
    Knob(lambda n: 3 * n)  # as when a notebook's cell is run again
    assert factors(voxmill.prepare(corpus, tmp_path / "s", store.recipe)) == [3] * 12


def test_old_results_neither_mix_with_new_nor_come_back(corpus, tmp_path):
    knob, folder = Knob(lambda n: n), tmp_path / "s"
    chosen = with_level(knob.level, twice=voxmill.feature(shape=(1,))(lambda level: 2 * level))
    old = voxmill.prepare(corpus, folder, chosen)
    state = voxmill.Loader(old, 4).state_dict()
    longest = max(old.table["samples"].to_pylist())
    knob.function = lambda n: n * (5 if n == longest else 1)
    lines = (corpus / "metadata.csv").read_text().splitlines()
    new = voxmill.prepare(corpus, folder, chosen)
    assert sorted(factors(new, "twice")) == [*[2] * 11, 10]
    assert factors(old) == [1] * 12
    with pytest.raises(voxmill.UsageError):
        voxmill.Loader(new, 4).load_state_dict(state)

    known = directories(folder)
    voxmill.prepare(corpus, folder, "asr")
    write_list(corpus, [*lines, f"new|{add_clip(corpus, 'new', 77, 3000)}"])
    grown = voxmill.prepare(corpus, folder, chosen)
    assert directories(folder) == known
    assert contents(grown) == contents(voxmill.prepare(corpus, tmp_path / "fresh", chosen))
    del old, new, grown
    voxmill.clean(folder, keep_days=0)
    knob.calls = 0
    assert factors(voxmill.prepare(corpus, folder, chosen)).count(5) == 1
    assert knob.calls <= 8


def test_a_function_that_comes_to_reject_a_stored_clip_loses_it(corpus, tmp_path):
    knob = Knob(lambda n: n)
    first = voxmill.prepare(corpus, tmp_path / "s", with_level(knob.level))
    shortest = min(first.table["samples"].to_pylist())
    knob.function = lambda n: n + 0 // (n - shortest)
    assert len(voxmill.prepare(corpus, tmp_path / "s", with_level(knob.level))) == 11


def test_a_function_that_cannot_run_here_leaves_the_store_as_it_is(corpus, tmp_path, caplog):
    knob = Knob(lambda n: n)
    first = voxmill.prepare(corpus, tmp_path / "s", with_level(knob.level))
    knob.function = lambda n: (tmp_path / "weights").read_bytes()
    assert contents(voxmill.prepare(corpus, tmp_path / "s", first.recipe)) == contents(first)
    assert "Cannot check that the stored level is current" in caplog.text


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["normal", "coin", "length", "batch", "padding", "device"])
def test_noise_is_not_taken_for_an_edit(corpus, tmp_path, kind):
    random, device = np.random.default_rng(0), Knob(1.0)
    ways = {
        "normal": lambda n, batch: random.normal(size=1),
        "coin": lambda n, batch: [n * (random.random() < 0.3)],
        "length": lambda n, batch: np.ones(random.integers(1, 50)),
        "batch": lambda n, batch: [1 + len(batch) / 100],
        "padding": lambda n, batch: [n / max(map(len, batch))],
        "device": lambda n, batch: np.arange(9) * (2 + math.sin(n)) + device.function - 1,
    }

    @voxmill.feature(shape=(None,), batch_size=5 if kind in ("batch", "padding") else None)
    def level(samples):
        if isinstance(samples, list):
            return [ways[kind](len(each), samples) for each in samples]
        return ways[kind](len(samples), None)

    write_list(corpus, (corpus / "metadata.csv").read_text().splitlines()[:8])  # all are checked
    first = contents(voxmill.prepare(corpus, tmp_path / "s", with_level(level), jobs=1))
    for _ in range(3):
        device.function += 1e-6
        assert contents(voxmill.prepare(corpus, tmp_path / "s", with_level(level))) == first


def test_an_edit_shows_through_dither(corpus, tmp_path):
    dither = itertools.cycle([-3, 1, 2, -1, 0])
    for factor in (1, 2):
        knob = Knob(lambda n, factor=factor: factor * n + 10 * next(dither))
        store = voxmill.prepare(corpus, tmp_path / "s", with_level(knob.level), jobs=1)
        assert np.round(factors(store)).tolist() == [factor] * 12


def test_parts_of_two_codes_are_not_joined_and_isolation_checks_too(cli, tmp_path):
    make_corpus(tmp_path / "c", 40)
    (tmp_path / "own.py").write_text(HEAD + HIDDEN_EDITS["weights"])

    def prepare(knob, *options):
        (tmp_path / "weights").write_text(str(knob))
        call = ["prepare", tmp_path / "c", tmp_path / "s", "--recipe=asr", "--json", *options]
        return cli(*call, f"--set=features.level={tmp_path}/own.py:level").json

    prepare(2, "--part=1/40")
    prepare(3, "--part=2/2")
    assert prepare(3)["computed"]["level"] == 40
    assert [prepare(4, f"--part={n}/2")["computed"]["level"] for n in (1, 2)] == [20, 20]
    assert prepare(4)["computed"]["level"] == 0
    assert factors(voxmill.open(tmp_path / "s")) == [4] * 40
    why = prepare(5, "--isolate", "--jobs=1")["why"]
    assert why == {"level": {"its function gives other results": 40}}
    assert factors(voxmill.open(tmp_path / "s")) == [5] * 40


def judged_stale(old, new, *, batch_size=None):
    """Check eight rows that `old` made against `new`. Each is a function of a row's number."""
    caller = SimpleNamespace(
        feature=SimpleNamespace(encoding="plain"),
        signature=SimpleNamespace(batch_size=batch_size),
        afresh=lambda batch: np.atleast_1d(new(batch[0])).astype(np.float32),
    )
    return is_stale(caller, [(n, np.atleast_1d(old(n)).astype(np.float32)) for n in range(8)])


NOISES = {
    "normal": lambda random, x: x + random.normal(0, 0.3, x.shape),
    "heavy tails": lambda random, x: x + random.standard_t(2, x.shape) / 50,
    "gain": lambda random, x: x * random.uniform(0.9, 1.1),
    "dropout": lambda random, x: x * (random.random(x.shape) > 0.1),
    "few values": lambda random, x: x * (random.random(x.shape) > 0.005),
    "mask": lambda random, x: x * (np.arange(len(x)) // 4 != random.integers(48)),
    "now and then": lambda random, x: x + 0.1 * (random.random() < 0.1),
    "length": lambda random, x: x[: random.integers(150, 190)],
    "float dust": lambda random, x: x * (x > 0) + random.normal(0, 1e-7, x.shape),
}


@pytest.mark.sweep
@pytest.mark.parametrize("batch_size", [None, 4])
@pytest.mark.parametrize("kind", NOISES)
def test_a_random_function_is_current_until_its_weights_change(kind, batch_size):
    for seed in range(25):
        random = np.random.default_rng(seed)
        old, new = (
            lambda n, weights=weights, random=random: NOISES[kind](random, weights[n])
            for weights in random.normal(size=(2, 8, 192)) * [[[1]], [[1 + (kind == "length")]]]
        )
        assert not judged_stale(old, old, batch_size=batch_size)
        assert seed >= 5 or judged_stale(old, new, batch_size=batch_size)


def test_one_random_number_is_never_taken_for_an_edit():
    for seed in range(50):
        random = np.random.default_rng(seed)
        for draw in (random.normal, random.lognormal, random.standard_cauchy):
            assert not judged_stale(*[lambda n, draw=draw: draw()] * 2)


@pytest.mark.parametrize("jitter", [0, 100])
def test_large_values_hide_no_change_in_a_small_one(jitter):
    random = np.random.default_rng(0)
    old, new = (
        lambda n, k=k: [160_000 + n + random.normal(0, jitter), 4000, 0.05 * k] for k in (1, 1.1)
    )
    assert judged_stale(old, new)


def test_rounding_around_zero_is_no_change():
    for scale in (1e-6, 1, 100):
        old, new = (lambda n, d=d, scale=scale: scale * np.r_[n + 1, 3, d] for d in (1e-7, -2e-7))
        assert not judged_stale(old, new)


@pytest.mark.parametrize(
    ("head", "value", "place"),
    [
        ("import NAME", "NAME.K", "NAME.py"),
        ("", "later()", "NAME.py"),
        ("from NAME import sizes", "sizes.K", "NAME/sizes.py"),
        ("import via_FOLDER_NAME as via", "via.K", "NAME.py"),
    ],
)
def test_a_file_is_not_given_the_neighbour_of_another(tmp_path, head, value, place):
    def load(folder, name, k):
        def fill(text):
            return text.replace("NAME", name).replace("FOLDER", folder)

        later = "def later():\n    from NAME import K\n    return K\n"
        files = {
            place: f"K = {k}",
            "via_FOLDER_NAME.py": "from NAME import K",
            "own.py": f"{HEAD}{head or later}\n{LEVEL.format('', value)}",
        }
        for path, text in files.items():
            (file := tmp_path / folder / fill(path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(fill(text))
        return with_level(f"{tmp_path}/{folder}/own.py:level")

    name = f"utils_{tmp_path.name}"
    first = load("one", name, 1)
    with pytest.raises(voxmill.UsageError, match=rf"imports {name}.*/one/.* and not .*/two/"):
        load("two", name, 2)
    assert first.extract(np.ones(900), 16000)["level"] == [1]
    assert load("two", f"{name}_2", 2).extract(np.ones(900), 16000)["level"] == [2]


def test_nor_a_namesake_that_the_program_would_find_first(tmp_path, monkeypatch):
    for folder in ("program", "features"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "namesake.py").write_text("K = 1")
    (tmp_path / "features/own.py").write_text(HEAD + "import namesake\n" + LEVEL.format("", "1"))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "program"), *sys.path])
    with pytest.raises(voxmill.UsageError, match=r"is .*program/namesake\.py and not"):
        with_level(f"{tmp_path}/features/own.py:level")


TWINS = {
    "closure": "return lambda samples: k",
    "default": "return lambda samples, k=k: k",
    "partial": "p = functools.partial(times, k); return lambda samples: p(1)",
    "decorator": "return functools.wraps(one)(lambda samples: k * one(samples))",
    "decorated helper": "g = functools.wraps(one)(lambda s: k); return lambda samples: g(0)",
    "others' functions": "g = [0, statistics.median_low, statistics.median_high][k]; "
    "return lambda samples: g([1, 2])",
    "helper's object": "p = functools.partial(times, k); g = lambda: p(1); "
    "return lambda samples: g()",
    "variable that it sets": "def g(samples):\n        nonlocal k; k += 0; return k\n    return g",
}


@pytest.mark.parametrize("way", TWINS)
def test_two_features_of_one_function_have_their_own_values(corpus, tmp_path, way):
    (tmp_path / "own.py").write_text(
        f"{HEAD}import statistics\ndef one(samples):\n    return 1\n"
        f"def make(k):\n    {TWINS[way]}\n"
    )
    make = imported(tmp_path / "own.py").make

    def both(*versions):
        pairs = enumerate(versions, 1)
        one, two = (voxmill.feature(shape=(1,), version=v)(make(k)) for k, v in pairs)
        return with_level(one, other=two)

    if way not in ("closure", "default"):
        with pytest.raises(voxmill.UsageError, match="Give each a version of its own"):
            both(1, 1)
    row = voxmill.prepare(corpus, tmp_path / "s", both(1, 1 + (way not in ("closure", "default"))))[
        0
    ]
    assert (row["level"], row["other"]) == ([1], [2])


def test_a_new_feature_does_not_take_over_its_stored_twin(corpus, tmp_path):
    one, two = (Knob(lambda n, k=k: k * n).level for k in (1, 2))
    stored = voxmill.prepare(corpus, tmp_path / "s", with_level(one)).recipe
    with pytest.raises(voxmill.UsageError, match=r"Give that of features\.level too"):
        voxmill.recipe(stored, {"features.other": two})
    two = voxmill.feature(shape=(1,), version=2)(two.call)
    both = voxmill.recipe(stored, {"features.level": one, "features.other": two})
    store = voxmill.prepare(corpus, tmp_path / "s", both)
    assert (factors(store), factors(store, "other")) == ([1] * 12, [2] * 12)
