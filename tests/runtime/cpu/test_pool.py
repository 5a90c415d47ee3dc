import os
import threading

import pytest

import evenflow


def test_results_are_bit_identical_for_any_thread_count(run_apart):
    code = """
        import evenflow, kernel_tour
        from evenflow.core import system
        system.usable_cores = lambda: 7
        evenflow.set_num_threads({})
        print(kernel_tour.digest(length=1500, side=45))
    """
    assert len({run_apart(code.format(count)) for count in (1, 2, 7)}) == 1


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="it counts threads in /proc")
def test_workers_start_lazily_and_follow_the_setting_up_to_the_cores(run_apart):
    code = """
        import os, evenflow as torch
        from evenflow.core import system
        system.usable_cores = lambda: 5
        torch.set_num_threads(torch.get_num_threads())
        count = lambda: len(os.listdir("/proc/self/task"))
        before = count()
        torch.ones(8).sum()
        print(torch.get_num_threads(), count() - before, end=" ")
        torch.ones(1 << 20).sum()
        print(count() - before, end=" ")
        torch.set_num_threads(64)
        torch.ones(1 << 20).sum()
        print(count() - before, torch.get_num_threads())
    """
    assert run_apart(code, OMP_NUM_THREADS="3") == "3 0 2 4 64"


def test_a_thread_count_must_be_positive():
    with pytest.raises(RuntimeError, match="positive"):
        evenflow.set_num_threads(0)


def test_python_threads_compute_at_once():
    answers = {}

    def work(number):
        matrix = evenflow.full((300, 300), float(number))
        answers[number] = {(matrix @ matrix + number).max().item() for _ in range(20)}

    threads = [threading.Thread(target=work, args=(number,)) for number in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert answers == {number: {300 * number**2 + number} for number in range(6)}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_computes_and_compiles(run_apart):
    code = """
        import os, evenflow as torch
        x = torch.ones(1 << 20)
        x.sum()
        if not (child := os.fork()):
            os._exit(int(x.sum().item() + (x * 2).int().sum().item()) >> 20)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), x.sum().item())
    """
    assert run_apart(code, OMP_NUM_THREADS="2") == "3 1048576.0"


def test_a_fault_in_any_task_is_reported():
    for place in (0, 1 << 19, (1 << 20) - 1):
        divisors = evenflow.ones(1 << 20, dtype=evenflow.int32)
        divisors[place] = 0
        with pytest.raises(RuntimeError, match=r"^ZeroDivisionError$"):
            7 // divisors
