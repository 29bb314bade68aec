"""A feature's `gpus`, away from Ray."""

import pytest

import voxmill
from voxmill._recipes.recipe import evaluator_of, settings_of


def declared(shape, **options):
    return voxmill.feature(shape=shape, **options)(lambda mel: mel[:, 0])


@pytest.mark.parametrize("shape", [(None,), ("mel",)])
def test_it_is_in_no_fingerprint(shape):
    recipes = [
        voxmill.recipe("asr", {"features.own": declared(shape)}),
        voxmill.recipe("asr", {"features.own": declared(shape, gpus=2)}),
        voxmill.recipe("asr", {"features.own": declared(shape), "features.own.gpus": 0.5}),
    ]
    assert [settings_of(each).stored["own"].gpus for each in recipes] == [0, 2, 0.5]
    assert len({evaluator_of(each).fingerprint("own") for each in recipes}) == 1


@pytest.mark.parametrize("gpus", [-1, 1.5, 0.0001, "all", float("inf"), float("nan")])
def test_an_amount_that_ray_cannot_give_is_refused(gpus):
    with pytest.raises(voxmill.UsageError, match=r"features\.own\.gpus"):
        voxmill.recipe("asr", {"features.own": declared((None,), gpus=gpus)})
