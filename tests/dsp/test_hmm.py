import itertools

import numpy as np
import pytest

from voxmill.dsp._hmm import Chain, Frames, Gaussians, Posteriors, fit_terms, sum_of_terms

SCALE, FLOOR = 0.3, 1e-3


def example(seed, states, frames, dimensions=5):
    """Return a chain, its means and variances, and frames that go through it in order."""
    random = np.random.default_rng(seed)
    means = random.normal(0, 2, (states, dimensions)).astype(np.float32)
    variances = random.uniform(0.5, 2, means.shape).astype(np.float32)
    is_pause = random.random(states) < 0.2
    visits, stays = random.uniform(0.3, 0.99, states), random.uniform(1.2, 5, states)
    truth = np.sort(random.integers(states, size=frames))
    means[is_pause], variances[is_pause] = 0, 1
    raw = np.float32(means[truth] + random.normal(size=(frames, dimensions)))
    return Chain(Gaussians.of(means, variances), visits, stays, is_pause), means, variances, raw


def run(chain, raw, width, guide=None):
    frames = Frames(raw, np.eye(raw.shape[1], dtype=np.float32))
    both = np.ones((2, raw.shape[1]), np.float32)
    pause, background = Gaussians.of(0 * both, both * np.float32([[1], [5]])).everywhere(frames)
    options = {"pause": pause, "background": background, "scale": SCALE, "guide": guide}
    return Posteriors(chain, frames, width=width, **options)


def by_the_textbook(chain, means, variances, raw):
    """Return the posteriors and the expected frames held, from whole matrices of logarithms."""

    def density(mean, variance):
        return -0.5 * ((raw[:, None] - mean) ** 2 / variance + np.log(variance)).sum(axis=2)

    background = density(0, np.full((1, raw.shape[1]), 5.0))
    emitted = np.log(np.exp(SCALE * (density(np.float64(means), variances) - background)) + FLOOR)
    count = len(means)
    visits, held = np.r_[0, chain.visits, 1], np.r_[0, 1 - 1 / chain.stays, 0]
    moves = np.diag(held)
    for start, step in itertools.product(range(count + 1), (1, 2, 3)):
        if (end := start + step) <= count + 1:
            moves[start, end] = (
                (1 - held[start]) * np.prod(1 - visits[start + 1 : end]) * visits[end]
            )
    with np.errstate(divide="ignore"):
        moves = np.log(moves)
    inner, add = moves[1:-1, 1:-1], np.logaddexp.reduce
    alpha, beta = np.empty((2, *emitted.shape))
    alpha[0], beta[-1] = moves[0, 1:-1] + emitted[0], moves[1:-1, -1]
    for t in range(1, len(raw)):
        alpha[t] = add(alpha[t - 1][:, None] + inner, axis=0) + emitted[t]
        beta[-1 - t] = add(inner + emitted[-t] + beta[-t], axis=1)
    total = add(alpha[0] + beta[0])
    stayed = np.exp(alpha[:-1] + np.diag(inner) + emitted[1:] + beta[1:] - total).sum(axis=0)
    return np.exp(alpha + beta - total), stayed


@pytest.mark.parametrize(
    ("states", "frames", "width"),
    [(1, 1, 16), (5, 2, 16), (14, 16, 16), (15, 17, 64), (40, 131, 64), (200, 700, 64)],
)
@pytest.mark.parametrize("seed", range(3))
def test_posteriors_are_those_of_the_textbook(seed, states, frames, width):
    chain, means, variances, raw = example(seed, states, frames)
    posteriors, stayed = by_the_textbook(chain, means, variances, raw)
    found = run(chain, raw, width)
    statistics = found.statistics()
    close = {"atol": 0.02, "rtol": 0.002}  # posteriors under 1e-4 are dropped
    np.testing.assert_allclose(statistics.counts, posteriors.sum(axis=0), **close)
    np.testing.assert_allclose(statistics.visits, posteriors.sum(axis=0) - stayed, **close)
    np.testing.assert_allclose(statistics.sums[:, :5], posteriors.T @ raw, **close)
    np.testing.assert_allclose(
        statistics.squares[:, :5], posteriors.T @ raw**2, atol=0.1, rtol=0.002
    )
    np.testing.assert_allclose(statistics.paused, posteriors @ chain.is_pause, **close)
    reached = posteriors.cumsum(axis=1)
    is_clear = (np.abs(reached - 0.5) > 0.005).all(axis=1)
    assert (found.path == (reached < 0.5).sum(axis=1))[is_clear].all()
    # A frame's centre lies within its median state.
    assert (np.searchsorted(found.ends, np.arange(frames) + 0.5) == found.path).all()
    assert (run(chain, raw, 48, guide=found.path).path == found.path).mean() > 0.99


def test_more_states_than_frames_can_pass_have_no_path():
    chain, _, _, raw = example(0, 100, 30)
    assert not run(chain, raw, 128).has_path
    assert not run(chain, raw, 16).has_path
    assert run(chain, raw, 16).is_hemmed_in()


def test_a_path_at_the_edge_of_its_band_is_noticed():
    chain, _, _, raw = example(0, 300, 900)
    assert not run(chain, raw, 128).is_hemmed_in()
    assert run(chain, raw[:330], 64).is_hemmed_in()  # the frames of a third of the states


def test_terms_are_ridge_regressions_in_turn():
    random = np.random.default_rng(0)
    terms = np.stack([random.integers(3, size=50), random.choice([-1, 3, 4, 5], 50)], axis=1)
    weights, targets = random.uniform(0, 3, 50), random.normal(size=(50, 4))
    table = fit_terms(terms, 7, weights, targets * weights[:, None], [0.5, 2])
    left, expected = targets, np.zeros((7, 4))
    for column, ridge in enumerate([0.5, 2]):
        design = np.float64(terms[:, column, None] == np.arange(7))
        normal = design.T @ (design * weights[:, None]) + ridge * np.eye(7)
        own = np.linalg.solve(normal, design.T @ (left * weights[:, None]))
        left, expected = left - design @ own, expected + own
    np.testing.assert_allclose(table, expected, atol=1e-5)
    np.testing.assert_allclose(sum_of_terms(table, terms, left), targets, atol=1e-5)
    with pytest.raises(ValueError, match="do not fit"):
        sum_of_terms(table[:5], terms, left)
