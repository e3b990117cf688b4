"""What other machines and schedulers do differently."""

import os
import subprocess
import sys

TWO_THREADS = """
from concurrent.futures import ThreadPoolExecutor
import numba, numpy as np
from retina_cli import Simulator

simulator, stimuli = Simulator("paper", 9), np.random.default_rng(0).random((2000, 81))
alone = simulator(stimuli)
with ThreadPoolExecutor(2) as pool:
    same = [np.array_equal(each, alone) for each in pool.map(simulator, [stimuli] * 20)]
print(numba.threading_layer(), sum(same))
"""
LIMITED = """
import resource, psutil
from retina_cli.core.resources import require_memory

resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, -1))
require_memory(5e7, "")
require_memory(3e8, "Ask for less.")
"""


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_two_threads_share_a_simulator_where_numba_has_no_openmp():
    done = python(TWO_THREADS, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="2")
    assert done.stdout.split() == ["workqueue", "20"], done.stderr


def test_the_memory_guard_knows_the_limit_on_address_space():
    assert "needs 0.3 GB of memory, and 0.1 GB is free" in python(LIMITED).stderr
