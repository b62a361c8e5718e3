import functools
import os
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest

os.environ.pop("TQDM_DISABLE", None)  # Some tests look for progress bars.
os.environ["AVGBOUND_CACHE"] = "0"  # No test may write to the user's cache folder.

# Tests compile much and compute little. XLA's older code generator compiles faster, but XLA aborts
# on a flag that it does not know, so only a release known to have it gets it.
jax.config.update("jax_disable_most_optimizations", True)
USUAL_COMPILER = {}
if jax.__version_info__[:2] == (0, 10):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
    USUAL_COMPILER = {"xla_cpu_use_fusion_emitters": True}

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    """Each precision in turn. Float64 is on for both, so a silent promotion shows."""
    with jax.enable_x64(True):
        yield request.param


@pytest.fixture
def strict():
    """JAX's checking flags, under which every pure function must work."""
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
    ):
        yield


@pytest.fixture
def nans_allowed(strict):
    """`strict`, for a test that expects NaN."""
    with jax.debug_nans(False):
        yield


@pytest.fixture(params=["eager", "jit"])
def variant(request):
    return jax.jit if request.param == "jit" else lambda function, **_: function


@pytest.fixture(scope="session")
def shared():
    """The folder of benchmark cases, tables and reference values, which is not in the checkout."""
    folder = Path(os.environ.get("AVGBOUND_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "benchmark").is_dir():
        pytest.skip("no benchmark folder; set AVGBOUND_SHARED")
    return folder


@pytest.fixture
def users_jit():
    """Compiles as users do, for tests of what the compiler makes of the code."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield functools.partial(jax.jit, compiler_options=USUAL_COMPILER)
    jax.config.update("jax_disable_most_optimizations", True)
