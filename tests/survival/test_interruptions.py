"""Threads, forks and signals arrive at any moment."""

import os
import sys
import textwrap

import pytest
from processes import output_of

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it needs fork or POSIX signals")

TRAINING = """
import os, signal, sys, threading, time
import evenflow as torch
torch.set_num_threads(2)
model = torch.nn.Sequential(torch.nn.Linear(96, 96), torch.nn.ReLU(), torch.nn.Linear(96, 4))
optimizer, batch = torch.optim.SGD(model.parameters(), 0.01), torch.randn(512, 96)

def step():
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()
"""


def run(code, cache=None):
    environment = os.environ | ({"EVENFLOW_CACHE_DIR": str(cache)} if cache else {})
    return output_of("-c", TRAINING + textwrap.dedent(code), env=environment).strip()


def test_many_threads_compile_and_compute_at_once(tmp_path):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        dtypes, start = [torch.int16, torch.int32, torch.int64, torch.float32], threading.Barrier(12)

        def work(number):
            start.wait()
            for length in (5, 200_000, 300_000 + number):
                x = torch.full((length,), number, dtype=dtypes[number % 4])
                assert ((x * 3 + 1) // 3).sum(dtype=torch.int64).item() == number * length
                leaf = x.double().requires_grad_()
                with torch.set_grad_enabled(number % 2 == 0):
                    total = leaf @ leaf
                assert total.requires_grad == (number % 2 == 0)
                assert not total.requires_grad or torch.autograd.grad(total, leaf)[0].equal(2 * leaf)
            return number

        print(sum(ThreadPoolExecutor(12).map(work, range(12))))
    """
    assert run(code, tmp_path) == "66"


@posix_only
def test_a_child_forked_while_another_thread_compiles_and_computes(tmp_path):
    code = """
        done, x = threading.Event(), torch.ones(1 << 20)

        def keep_busy():
            while not done.is_set():
                step()

        (busy := threading.Thread(target=keep_busy)).start()
        codes = []
        for _ in range(8):
            time.sleep(0.1)
            if not (child := os.fork()):
                signal.alarm(200)  # a hang ends as a failure
                os._exit((x.int() * 7).sum().item() >> 20)
            codes.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        done.set()
        print(*codes, sep="")
    """
    assert run(code, tmp_path) == "7" * 8


@posix_only
def test_each_ctrl_c_stops_training_and_leaves_the_library_usable():
    code = """
        import random
        first, lost = step(), []
        signal.signal(signal.SIGALRM, signal.default_int_handler)  # Ctrl-C, on a timer
        sys.unraisablehook = lambda event: lost.append(event.object)  # Python drops an error that a finalizer raises
        random.seed(0)
        for _ in range(400):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 3e-3))
                while not lost:
                    step()
            except KeyboardInterrupt:
                pass
            assert not lost, lost
            assert torch.is_grad_enabled()
        print(min(step() for _ in range(20)) < first)
    """
    assert run(code) == "True"


@posix_only
def test_ctrl_c_while_compiling(tmp_path):
    code = """
        import random
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        stops = 0
        for _ in range(40):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-3, 4e-2))
                step()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                stops += 1
        print(stops > 0, step() > min(step() for _ in range(20)))
    """
    assert run(code, tmp_path) == "True True"


def test_idle_pool_threads_use_no_processor_time():
    code = """
        torch.set_num_threads(4)
        torch.ones(1 << 22).sum()

        def spent_while_sleeping():
            before = time.process_time()
            time.sleep(0.25)
            return time.process_time() - before

        # They spin briefly first, which on a busy machine is spread over some time.
        print(any(spent_while_sleeping() < 0.002 for _ in range(40)))
    """
    assert run(code) == "True"
