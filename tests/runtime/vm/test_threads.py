"""Threads share out large kernels, and change nothing but the time that they take."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.vm_checks import HEADER, leaves, load, normal, tensor

import relaylite as relay
from relaylite.runtime.vm import memory, platform, threads
from relaylite.runtime.vm.kernels import pool

MODEL = f"""def @main(%x: {tensor(97, 401)}, %w: {tensor(390, 401)}, %big: {tensor(700, 1001)}) {{
  let %h = tanh(nn.dense(%x, %w));
  let %stack = reshape(%big, newshape=[7, 100, 1001]);
  sum(nn.matmul(%h, %w) * %x) + sum(nn.softmax(exp(%big) * %big)) + sum(mean(%big, axis=[0]))
    + sum(nn.batch_matmul(%stack, %stack, transpose_b=True))
}}"""
ARGUMENTS = normal(97, 401), normal(390, 401) / 20, normal(700, 1001)


@pytest.fixture(scope="module")
def gradient():
    mod = relay.parse(HEADER + MODEL)
    mod["main"] = relay.transform.gradient(mod["main"], mod)
    function = load(mod)
    yield lambda: [leaf.tobytes() for leaf in leaves(function(*ARGUMENTS))]
    threads.use_threads(threads.thread_count())


def started():
    return memory.load(threads.pool_address(), pool.ALIVE)


def test_any_number_of_threads_gives_the_same_bits(gradient):
    threads.use_threads(1)
    alone = gradient()
    for count in 2, 3, 7:
        threads.use_threads(count)
        assert gradient() == alone
        assert started() == count - 1


def test_calls_from_several_threads_share_one_pool(gradient):
    threads.use_threads(2)
    expected = gradient()
    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(lambda _: gradient() == expected, range(6)))


def test_small_work_starts_no_thread(gradient):
    threads.use_threads(2)
    load(f"def @main(%x: {tensor(8, 8)}) {{ tanh(nn.dense(%x, %x)) }}")(normal(8, 8))
    assert started() == 0


def test_an_idle_thread_goes_to_sleep(gradient):
    threads.use_threads(2)
    gradient()
    seat, deadline = memory.load(threads.pool_address(), pool.SEATS), time.monotonic() + 30
    while not memory.load(seat, pool.ASLEEP) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert memory.load(seat, pool.ASLEEP)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_both_sides_of_a_fork_go_on_and_exit():
    script = """if True:
    import os, numpy as np, relaylite as relay
    from relaylite.runtime.vm import platform
    platform.usable_cores = lambda: 2
    x = relay.var("x", shape=(300, 300))
    square, ones = relay.compile(relay.nn.dense(x, x)), np.ones((300, 300), "float32")
    square(ones)
    child = os.fork()
    assert (square(ones) == 300).all()
    assert not child or os.waitpid(child, 0)[1] == 0"""
    environment = os.environ | {"RELAYLITE_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300, env=environment)


@pytest.mark.parametrize(
    ("ours", "openmp", "count"),
    [("", "", 8), ("3", "1", 3), ("", "2,1", 2), ("", "many", 8), ("99", "", 8), ("", "0", 8)],
)
def test_the_environment_limits_the_threads(monkeypatch, ours, openmp, count):
    monkeypatch.setattr(platform, "usable_cores", lambda: 8)
    monkeypatch.setenv("RELAYLITE_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert threads.thread_count() == count


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5"])
def test_a_senseless_number_of_threads_is_refused(monkeypatch, text):
    monkeypatch.setenv("RELAYLITE_NUM_THREADS", text)
    with pytest.raises(relay.ExecutionError, match="RELAYLITE_NUM_THREADS"):
        threads.thread_count()
