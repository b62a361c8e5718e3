import numpy as np
import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """The models are tiny, and OpenMP's idle threads spin."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def table():
    """Makes independent noisy rows of five continuous columns."""

    def make(n_rows, n_classes=2, seed=0):
        random = np.random.default_rng(seed)
        X = random.normal(size=(n_rows, 5))
        scores = X[:, :n_classes] + 0.6 * random.normal(size=(n_rows, n_classes))
        return X, (scores + 0.3 * np.arange(n_classes)).argmax(1)

    return make
