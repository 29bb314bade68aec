"""A new kind of feature that declares only its axis gets the rest right, or is refused."""

import numpy as np
import pytest

import voxmill
from voxmill._features import KINDS
from voxmill._features.base import AUDIO, TEXT, Axis, ScalableFeature, StoredFeature, row_by_row
from voxmill._features.spectrogram import FrameAlignedFeature


class Ones(FrameAlignedFeature, frozen=True, kw_only=True):
    surplus: int = 0
    step: tuple[int, ...] = ()

    def depends_on(self, context):
        return {"weights": "of its own"}

    def build(self, context):
        frames = self.frames(context).count
        return row_by_row(
            lambda inputs: np.ones((frames(len(inputs.samples)) + self.surplus, *self.step), "f4")
        )


class SampleCount(ScalableFeature, frozen=True, kw_only=True):
    source = AUDIO
    surplus: int = 0

    def axis(self, context):
        return Axis("fixed", length=1)

    def build(self, context):
        return row_by_row(lambda inputs: np.full(1 + self.surplus, len(inputs.samples), "f4"))


class Gaps(StoredFeature, frozen=True, kw_only=True):
    source = TEXT

    def axis(self, context):
        return Axis("tokens", "tokens")

    def needs(self):
        return ("tokens",)

    def build(self, context):
        return row_by_row(lambda inputs: np.diff(inputs["tokens"]).astype("f4"))


@pytest.fixture
def prepare(corpus, tmp_path, monkeypatch):
    for name, kind in {"ones": Ones, "count": SampleCount, "gaps": Gaps}.items():
        monkeypatch.setitem(KINDS, name, kind)

    def prepare(kind, changes=None):
        recipe = voxmill.recipe("asr", {"features.new.kind": kind, **(changes or {})})
        return voxmill.prepare(corpus, tmp_path / "s", recipe)

    return prepare


def test_it_is_computed_again_for_other_frames(prepare):
    for hop in (160, 320):
        row = prepare("ones", {"features.mel.hop": hop})[0]
        assert len(row["new"]) == len(row["mel"])


def test_it_is_computed_again_for_other_audio(prepare):
    for rate in (16000, 20000):
        row = prepare("count", {"audio.rate": rate})[0]
        assert row["new"] == [row["samples"]]


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("ones", {"features.new.surplus": 1}),
        ("ones", {"features.new.step": [2]}),
        ("count", {"features.new.surplus": 1}),
        ("gaps", {}),
    ],
)
def test_a_result_of_another_shape_stops_the_run(prepare, kind, changes):
    with pytest.raises(voxmill.UsageError, match=r"gave features\.new the shape"):
        prepare(kind, changes)


def test_only_frames_are_made_on_the_fly(prepare):
    with pytest.raises(voxmill.UsageError, match=r"features\.new\.stored must be true"):
        prepare("count", {"features.new.stored": False})


def test_it_is_not_served_unchanged_beside_augmented_audio(prepare):
    store = prepare("count", {"features.mel.stored": False})
    with pytest.raises(voxmill.UsageError, match=r"augment\.gain_db changes.*new"):
        voxmill.Loader(store, 2, augment={"gain_db": 6})
    voxmill.Loader(store, 2, augment={"gain_db": 6}, fields=["mel"])


def test_a_type_that_no_store_holds_is_refused():
    with pytest.raises(TypeError, match=r"Flags\.dtype is bool, but must be float32 or int32"):

        class Flags(Gaps, frozen=True, kw_only=True):
            dtype = "bool"
