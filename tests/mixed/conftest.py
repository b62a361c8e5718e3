import numpy as np
import pytest

from avgbound_jax.tables.mixed.encoding import LabelledRows, Task, stratified_folds


@pytest.fixture(scope="session")
def messy():
    """Three classes, from a skewed number, a number with gaps and a category, beside noise."""

    def draw(n_rows, seed=0):
        rng = np.random.default_rng(seed)
        a, b, noise = rng.normal(size=(3, n_rows))
        kind = rng.integers(4, size=n_rows)
        labels = np.where(kind == 2, 2, a + b > 0)
        features = np.column_stack([np.exp(3 * a), b, kind, noise])
        features[rng.random(n_rows) < 0.05, 1] = np.nan
        return LabelledRows(features, np.array([False, False, True, False]), labels)

    return draw


@pytest.fixture(scope="session")
def task():
    def make(inputs, labels):
        targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]
        whole = np.rint(inputs).astype(np.float32)
        return Task(whole, targets, stratified_folds(labels), np.random.default_rng(0))

    return make
