import bisect

import pytest

from avgbound_jax.sweeps.checkpoint import Checkpoint


@pytest.fixture
def computed(monkeypatch):
    """The indices of the chunks that were run rather than loaded, in ascending order."""
    indices, save = [], Checkpoint.save
    monkeypatch.setattr(Checkpoint, "save", lambda *a: (bisect.insort(indices, a[1]), save(*a)))
    return indices
