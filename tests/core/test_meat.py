"""The sums of scores' products, against Kronecker products written out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from proxsurr.core.blocks import Block
from proxsurr.core.meat import Tally


@pytest.mark.parametrize("shape", [(1, 3), (2, 3), (9, 11)])
@pytest.mark.parametrize("counted", [False, True])
def test_the_meat_of_rows_for_any_number_of_residuals(shape, counted):
    rng = np.random.default_rng(0)
    residuals, loadings = (rng.standard_normal((size, 40)) for size in shape)
    counts = rng.integers(1, 4, 40) * 1.0 if counted else None
    block = Block(np.ones((1, 40)), None, None, np.zeros((0, 40), dtype=int), counts)
    tally = Tally(len(residuals) * len(loadings), None)
    tally.add([(residuals, loadings)], block)
    scores = np.array(list(map(np.kron, residuals.T, loadings.T)))
    assert_allclose(tally.sums()[0], scores.T * block.copies @ scores, atol=1e-11)
