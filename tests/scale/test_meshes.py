"""Several devices and several processes must give what one device gives."""

import contextlib
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import avgbound_jax as ab

SCRIPT = Path(__file__).with_name("worker.py")
worker = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def run_workers(folder, *argument_lists):
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    with contextlib.ExitStack() as stack:
        processes = []
        for arguments in argument_lists:
            command = [sys.executable, SCRIPT, folder, *map(str, arguments)]
            processes.append(stack.enter_context(subprocess.Popen(command, env=environment)))
            stack.callback(processes[-1].kill)
        assert [process.wait(600) for process in processes] == [0] * len(processes)
    return [dict(np.load(path)) for path in sorted(folder.glob("results-*.npz"))]


def check_rows(found, one_device, prefix=""):
    for name, expected in one_device.items():
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(found[prefix + name], expected, 1e-4, 1e-6, err_msg=name)
    outputs, labels, mask = worker.ROWS
    margins = labels * (outputs @ worker.WEIGHTS) / worker.WEIGHTS.sum()
    assert found["eager_loss"] == pytest.approx((margins[mask] <= 0.5).mean())
    assert "outputs must lie in [-1, 1]" in str(found["eager_error"])


@pytest.mark.slow
def test_four_devices(tmp_path):
    (found,) = run_workers(tmp_path, [])
    one_device = jax.jit(worker.over_rows)(*worker.ROWS)
    check_rows(found, one_device, "auto ")
    check_rows(found, one_device, "explicit ")
    expected = ab.sweep(worker.trial, worker.seeds(7), args=(0.5,))
    np.testing.assert_array_equal(found["explicit sweep"], expected)
    np.testing.assert_array_equal(found["draws"], jax.vmap(jax.random.uniform)(worker.seeds(3)))
    np.testing.assert_array_equal(found["devices"], [0, 1, 2])
    pools = worker.ROWS[0].reshape(4, 100, 8)
    expected = [ab.adaboost(pool, np.ones(100), 3).weights for pool in pools]
    np.testing.assert_allclose(found["sharded batch"], expected, rtol=1e-4)
    expected = ab.sweep(worker.certified_trial, worker.seeds(4))
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(found["sharded seeds"], expected, rtol=1e-4)
    expected = ab.sweep(worker.posterior_trial, worker.seeds(4))
    np.testing.assert_allclose(found["sharded posterior"], expected, rtol=1e-3)
    assert found["traced shapes"].tolist() == [[4]] * 7
    # Rounding may send the search to another vote, which is about as good.
    expected = ab.sweep(worker.learned_trial, worker.seeds(4))
    np.testing.assert_allclose(found["sharded learner"], expected, rtol=0.03)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="uses JAX's Gloo collectives")
def test_two_processes_over_loopback(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    first, second = run_workers(tmp_path, [port, 0], [port, 1])
    one_device = jax.jit(worker.papers_bounds)(*worker.ROWS)
    for found in first, second:
        check_rows(found, one_device)
        np.testing.assert_array_equal(found["draws"], jax.vmap(jax.random.uniform)(worker.seeds(7)))
        np.testing.assert_array_equal(found["resumed"], found["draws"])
    assert (tmp_path / "checkpoint-1" / "chunk-000001.npz").exists()
