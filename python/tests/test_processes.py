"""Signals, pickling, threads and the interpreter's exit."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import fusewise as fw


def run(script, stdin=b""):
    """What a new interpreter prints. It must exit with status 0."""
    command = [sys.executable, "-c", f"import numpy as np, fusewise as fw\n{script}"]
    return subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, check=True, timeout=120
    ).stdout


@pytest.mark.parametrize(
    "endless",
    [
        "fw.sin(fw.arange(2**45) * 0.5).sum()",
        "fw.sin(fw.arange(2**45).reshape(2**20, -1) * 0.5).sum(axis=1)",
        "fw.sin(fw.arange(2**45).reshape(-1, 2**10) * 0.5).sum(axis=0)",
    ],
)
def test_ctrl_c_stops_a_kernel_that_would_run_for_hours(endless):
    script = f"""
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.5)
try:
    fw.eval({endless})
except KeyboardInterrupt:
    print(int(fw.arange(10**6).sum()))
"""
    assert int(run(script)) == 10**6 * (10**6 - 1) // 2


def double(x):
    return x * 2


@fw.fuse
def triple(x):
    return x * 3


def test_fused_functions_can_be_pickled():
    for fused, factor in ((fw.fuse(double, order="keep"), 2), (triple, 3)):
        assert pickle.loads(pickle.dumps(fused))(np.ones(1)) == factor


def test_cloudpickle_takes_a_scripts_function_to_a_new_process():
    pytest.importorskip("cloudpickle")
    pickled = run("""
import cloudpickle, sys
rate = 3
@fw.fuse
def scale(x):
    return fw.abs(x) * rate
scale(np.ones(1))
sys.stdout.buffer.write(cloudpickle.dumps(scale))
""")
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(np.full(1, -2))[0])"
    assert int(run(script, pickled)) == 6


@pytest.mark.parametrize("work", ["fw.eval(x + 1)", "fused(array)", "fw.eval(x ** next(powers))"])
def test_the_interpreter_exits_while_daemon_threads_work(device, work):
    script = f"""
import itertools, threading, time
array = np.ones(10**5, np.float32)
x, fused = fw.asarray(array, device="{device}"), fw.fuse(lambda y: y + 1)
powers = itertools.count()
def loop():
    while True:
        {work}
for _ in range(2):
    threading.Thread(target=loop, daemon=True).start()
time.sleep(0.3)
print("done")
"""
    assert run(script) == b"done\n"


def test_a_thread_with_a_small_stack_can_compile(device):
    script = f"""
import threading
threading.stack_size(64 * 1024)
x = fw.asarray(np.zeros((64, 64), np.float32), device="{device}")
work = lambda: print(fw.eval(fw.softmax(fw.gelu(x @ x).T)).tolist()[0][0])
threading.Thread(target=work).start()
"""
    assert float(run(script)) == 1 / 64
