import gc
import os
import signal
import subprocess
import sys
import time

import pytest
import simulate

from mthol.inference.numerics import numerics

# Presses Ctrl-C twice as soon as XLA is at work on the sampler's step.
PRESS = """
import _thread, signal, sys, threading, time

def press():
    while True:
        frame = sys._current_frames()[threading.main_thread().ident]
        if frame.f_code.co_name == "backend_compile_and_load":
            if "advance" in frame.f_locals.get("module_name", ""):
                break
        time.sleep(0.002)
    for _ in range(2):
        time.sleep(0.02)
        _thread.interrupt_main()

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=press, daemon=True).start()
"""
SCRIPT = """
import jax, numpy as np, numpyro
from mthol.inference.numerics import numerics
from mthol.inference.nuts import Sampler, run_nuts

def model(_):
    numpyro.sample("x", numpyro.distributions.Normal())

try:
    with numerics(1):
        rng = np.random.default_rng(0)
        run_nuts(model, (), Sampler(1, 10**6), rng, keep=("x",), start={}, widths={})
except KeyboardInterrupt as error:
    # JAX goes on compiling if it is interrupted, which crashes an exit that comes soon enough.
    import traceback
    print("abandoned" if "backend_compile" in traceback.format_exc() else "stopped")
"""
COMMAND = """
from mthol.cli import main
sys.argv[1:] = "fit rows.csv --task task --target y --inference nuts --out model".split()
sys.exit(main())
"""


def run(code, folder):
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": "", "JAX_DISABLE_MOST_OPTIMIZATIONS": "0"}
    command = [sys.executable, "-c", PRESS + code]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.fixture(autouse=True)
def pythons_own_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_a_script_that_is_compiling_gets_a_keyboard_interrupt_and_exits(tmp_path):
    done = run(SCRIPT, tmp_path)
    assert (done.returncode, done.stdout.strip()) == (0, "stopped"), done.stderr


def test_a_command_that_is_compiling_ends_with_130_and_leaves_nothing(tmp_path):
    X, y = simulate.small()
    X.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    done = run(COMMAND, tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (130, False), done.stderr
    assert os.listdir(tmp_path) == ["rows.csv"]


def test_an_interrupt_in_the_garbage_collector_is_not_lost():
    def press(*_):
        gc.callbacks.remove(press)
        signal.raise_signal(signal.SIGINT)

    def work():
        with numerics(1):
            gc.callbacks.append(press)
            gc.collect()

    with pytest.raises(KeyboardInterrupt):
        work()
    time.sleep(0.05)


def test_a_second_press_lets_the_clean_up_finish():
    cleaned = []

    def work():
        with numerics(1):
            try:
                signal.raise_signal(signal.SIGINT)
            finally:
                signal.raise_signal(signal.SIGINT)
                cleaned.append(True)

    with pytest.raises(KeyboardInterrupt):
        work()
    assert cleaned
