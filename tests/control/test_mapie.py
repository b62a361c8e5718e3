import numpy as np
import pytest

import risk_control


@pytest.mark.slow
@pytest.mark.parametrize("risk", risk_control.LEADS)
def test_the_default_threshold_is_the_one_that_mapie_finds(risk):
    rng = np.random.default_rng(0)
    chances = rng.beta(0.5, 0.5, 1000)
    problem = chances, (rng.random(1000) < chances).astype(int), risk, 0.1
    theirs = risk_control.theirs(*problem, "bonferroni_holm")
    assert risk_control.ours(*problem, "holm") == pytest.approx(theirs)
    assert theirs is not None
