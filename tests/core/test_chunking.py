import numpy as np
import pytest

from tfgail import Demonstrations, Episode
from tfgail.core.chunking import chunk_size


def waves(period, dtype=float, **fields):
    """One action is constant, and the other's correlation at lag k is cos(2 pi k / period)."""
    wave = 9 * np.sin(2 * np.pi * np.arange(50 * period) / period)
    actions = np.stack([wave, np.ones_like(wave)], 1).astype(dtype)
    return Demonstrations([Episode(np.zeros((len(wave), 1)), actions, **fields)])


@pytest.mark.parametrize(("period", "size"), [(20, 1), (50, 8), (70, 11), (500, 16)])
def test_a_chunk_lasts_while_the_correlation_is_at_least_six_tenths(period, size):
    assert chunk_size(waves(period)) == size


def test_discrete_thinned_or_very_short_episodes_get_no_chunks():
    assert chunk_size(waves(500, int)) == chunk_size(waves(500, stride=2)) == 1
    assert chunk_size(Demonstrations([Episode(np.zeros((1, 1)), np.ones((1, 1)))])) == 1
