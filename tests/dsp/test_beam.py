"""The beam and the loop, beside the forward algorithm on whole matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxmill.dsp._beam import Beam, Loop, Tokens


def transitions(visits, stays):
    """Return the matrix of a chain whose states may be skipped, but not three in a row."""
    matrix = np.diag(1 - 1 / stays)
    for source in range(len(stays)):
        for target in range(source + 1, min(source + 4, len(stays))):
            skipped = np.prod(1 - visits[source + 1 : target])
            matrix[source, target] = skipped * visits[target] / stays[source]
    return matrix


def chain(seed, states):
    random = np.random.default_rng(seed)
    visits, stays = random.uniform(0.1, 0.99, states), random.uniform(1.2, 6, states)
    emissions = np.float32(np.exp(random.normal(0, 1, (30, 6))))
    return random.integers(0, 6, states), visits, stays, emissions


def at(*states):
    return Tokens(np.array(states), np.zeros(len(states)), np.array(states))


@given(st.integers(0, 99), st.integers(2, 80))
def test_a_wide_beam_is_the_forward_algorithm(seed, states):
    columns, visits, stays, emissions = chain(seed, states)
    matrix, forward = transitions(visits, stays), np.zeros(states)
    forward[[0, states // 2]], best = 1, []
    for row in emissions:
        forward = forward @ matrix * row[columns]
        best.append(np.log(forward.max()))
    beam = Beam(columns, visits, stays)
    tokens, first = beam.advance(at(0, states // 2), emissions[:11], beam=600, most=999)
    tokens, rest = beam.advance(tokens, emissions[11:], beam=600, most=999)
    assert np.allclose([*first, *rest], best, atol=1e-4)
    assert sorted(tokens.states) == np.flatnonzero(forward).tolist()
    assert np.allclose(tokens.gains, np.log(forward[tokens.states]), atol=1e-4)


def test_each_path_carries_the_link_of_its_start():
    columns, visits, stays, emissions = chain(0, 400)
    tokens, _ = Beam(columns, visits, stays).advance(at(0, 200), emissions, beam=600, most=999)
    assert tokens.links.tolist() == np.where(tokens.states < 200, 0, 200).tolist()


def test_a_narrow_beam_keeps_fewer_and_a_floor_may_leave_none():
    columns, visits, stays, emissions = chain(1, 400)
    beam = Beam(columns, visits, stays)
    wide, narrow = (beam.advance(at(0), emissions, beam=b, most=999)[0] for b in (600, 8))
    assert 0 < len(narrow.states) < len(wide.states) / 2
    assert narrow.gains.max() == pytest.approx(wide.gains.max(), abs=0.1)
    none, gains = beam.advance(at(0), emissions, beam=600, most=999, least=1000)
    assert (len(none.states), gains[-1]) == (0, -np.inf)
    again = beam.advance(at(0), emissions, beam=600, most=999)[0]
    assert again.gains.tolist() == wide.gains.tolist()


@given(st.integers(0, 99), st.integers(1, 12))
def test_the_loop_divides_each_frame_by_its_likelihood(seed, sounds):
    random = np.random.default_rng(seed)
    visits, stays = random.uniform(0.1, 0.99, (3, sounds)), random.uniform(1.2, 6, (3, sounds))
    following = random.dirichlet(np.ones(sounds), sounds)
    matrix, enter = np.zeros((3, sounds, 3, sounds)), np.zeros((3, sounds))
    for sound in range(sounds):
        matrix[:, sound, :, sound] = transitions(visits[:, sound], stays[:, sound])
        enter[:, sound] = [visits[k, sound] * np.prod(1 - visits[:k, sound]) for k in range(3)]
    leave = 1 - matrix.sum(axis=(2, 3))
    matrix += np.einsum("ju,uv,kv->jukv", leave, following, enter / enter.sum(axis=0))
    emissions = np.float32(np.exp(random.normal(0, 1, (40, 3 * sounds))))
    ratios = emissions.copy()
    paused = Loop(visits, stays, following).divide(ratios)
    forward = np.eye(3 * sounds)[0]
    for row, own, chance in zip(emissions, ratios, paused, strict=True):
        forward = forward @ matrix.reshape(3 * sounds, -1) * row
        assert np.allclose(own, row / forward.sum(), rtol=1e-4)
        forward /= forward.sum()
        assert chance == pytest.approx(forward[0], abs=1e-4)
