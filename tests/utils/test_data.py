"""Datasets, samplers and loaders give PyTorch's batches from one seed, and a worker's trouble is reported."""

import collections
import multiprocessing
import os
import random
import signal
import time
from collections import UserDict, UserList, deque
from types import MappingProxyType

import numpy as np
import pytest
from harness import agree, both_refuse

import evenflow
from evenflow.utils.data import DataLoader

Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture(autouse=True)
def pytorch_forks_too(monkeypatch):
    """These datasets cannot be pickled, and from Python 3.14 on, PyTorch's workers are not forked by default."""
    for name in ("Event", "Process", "Queue"):
        monkeypatch.setattr(f"torch.multiprocessing.{name}", getattr(multiprocessing.get_context("fork"), name))


SAMPLERS = {
    "shuffled": lambda data, **options: data.RandomSampler(range(9), **options),
    "several passes": lambda data, **options: data.RandomSampler(range(4), num_samples=10, **options),
    "replacement": lambda data, **options: data.RandomSampler(range(9), True, 70, **options),
    "subset": lambda data, **options: data.SubsetRandomSampler([5, 7, 9, 11], **options),
    "weighted": lambda data, **options: data.WeightedRandomSampler([1, 5, 2], 9, **options),
    "split": lambda data, **options: [list(part) for part in data.random_split(range(11), [0.3, 0.7], **options)],
    "share": lambda data, **_: data.DistributedSampler(range(7), 3, 2, seed=4),
    "even share": lambda data, **_: data.DistributedSampler(range(7), 3, 1, drop_last=True),
    "joined": lambda data, **_: [data.ConcatDataset([range(2), [], range(5, 8)])[n] for n in range(-5, 5)],
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("has_generator", [False, True])
def test_orders(name, has_generator):
    def program(library):
        library.manual_seed(1)
        options = {"generator": library.Generator().manual_seed(2)} if has_generator else {}
        sampler = SAMPLERS[name](library.utils.data, **options)
        return len(sampler), list(sampler), list(sampler), library.rand(1, **options)

    agree(program)


def test_random_draws_are_lazy():
    assert next(iter(evenflow.utils.data.RandomSampler(range(1), True, 10**10))) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 3, "shuffle": True},
        {"batch_size": None},
        {"batch_sampler": [[1], [4, 2]]},
        {"batch_size": 2, "shuffle": True, "num_workers": 2, "drop_last": True},
        {"batch_size": 2, "shuffle": True, "num_workers": 2, "persistent_workers": True},
    ],
    ids=str,
)
def test_batches_and_their_randomness(options):
    def program(library):
        class Augmented(library.utils.data.Dataset):
            def __len__(self):
                return 7

            def __getitem__(self, index):
                return index, library.rand(2), random.random(), np.random.rand(2)

        library.manual_seed(0), random.seed(0), np.random.seed(0)
        loader = library.utils.data.DataLoader(Augmented(), **options)
        return len(loader), list(loader), list(loader), library.rand(1)

    agree(program)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "drop_last": True}], ids=str)
def test_streams(options):
    def program(library):
        class Uneven(library.utils.data.IterableDataset):
            def __iter__(self):
                info = library.utils.data.get_worker_info()
                return iter(range(100, 109) if info and info.id else range(3))

        return list(library.utils.data.DataLoader(Uneven() + Uneven(), 2, **options))

    agree(program)


def test_collation():
    sample = {"a": Pair(1, 2.0), "b": (np.float32(1), np.ones(2, np.int16)), "c": "text", "d": [True]}
    agree(lambda library: repr(library.utils.data.default_collate([sample, sample])))
    agree(lambda library: repr(library.utils.data.default_convert(sample)))
    for wrong in ([None], [[1], [1, 2]], [np.array(["a"])]):
        both_refuse(lambda library, wrong=wrong: library.utils.data.default_collate(wrong))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"num_workers": -1},
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"persistent_workers": True},
    ],
    ids=str,
)
def test_contradictory_options(options):
    both_refuse(lambda library: library.utils.data.DataLoader([1], **options))


def failing_at_three(action, **options):
    return DataLoader(range(8), None, num_workers=2, collate_fn=lambda n: action() if n == 3 else n, **options)


def test_a_workers_error_is_raised_in_its_turn():
    batches = iter(failing_at_three(lambda: {}["absent"]))
    assert [next(batches) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(KeyError, match=r"absent(.|\n)*worker 1"):
        next(batches)
    assert list(batches) == [4, 5, 6, 7]


@pytest.mark.parametrize(
    ("action", "options", "cause"),
    [
        (lambda: os._exit(3), {}, "worker 1 exited with 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), {}, "worker 1 was ended by signal 9"),
        (lambda: time.sleep(60), {"timeout": 1}, "timed out"),
        (lambda: (n for n in ()), {}, "cannot pickle"),
        (None, {"worker_init_fn": lambda _: int("x")}, "invalid literal"),
    ],
)
def test_a_worker_never_leaves_the_loader_waiting(action, options, cause):
    with pytest.raises(Exception, match=cause):
        list(failing_at_three(action, **options))


def test_an_abandoned_epoch_stops_or_restarts_its_workers():
    before = set(multiprocessing.active_children())
    for is_persistent in (False, True):
        loader = DataLoader(
            evenflow.arange(6.0)[:, None].expand(6, 1 << 17), 1, num_workers=2, persistent_workers=is_persistent
        )
        next(iter(loader))
        assert [batch[0, -1].item() for batch in loader] == list(range(6))
    del loader
    assert set(multiprocessing.active_children()) <= before


def test_an_abandoned_epoch_lets_a_worker_finish_its_sample(tmp_path):
    started = multiprocessing.Event()

    def cached(number):
        with open(tmp_path / str(number), "w") as file:
            if number == 1:
                started.set()
                time.sleep(0.3)
            file.write("whole")

    batches = iter(DataLoader(range(9), None, num_workers=1, collate_fn=cached))
    assert started.wait(60)
    del batches
    assert {path.read_text() for path in tmp_path.iterdir()} == {"whole"}


@pytest.mark.parametrize("name", ["batch_size", "sampler", "drop_last", "dataset"])
def test_a_setting_that_would_be_ignored_cannot_be_changed(name):
    both_refuse(lambda library: setattr(library.utils.data.DataLoader(range(4)), name, 2))


def test_a_split_takes_no_broken_counts():
    both_refuse(lambda library: library.utils.data.random_split(range(5), [3.5, 2.5]))


def rewinding(base):
    """The textbook iterator: `__iter__` rewinds, and returns the object itself."""

    class Counting(base):
        def __iter__(self):
            self.position = 0
            return self

        def __next__(self):
            if self.position == 5:
                raise StopIteration
            self.position += 1
            return self.position - 1

    return Counting()


def first_batches(loader):
    return [batch for _, batch in zip(range(5), loader, strict=False)]


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_size": 2, "drop_last": True, "num_workers": 1}])
def test_a_stream_that_rewinds_is_read_once(options):
    agree(lambda t: first_batches(t.utils.data.DataLoader(rewinding(t.utils.data.IterableDataset), **options)))


def test_a_sampler_that_rewinds_is_read_once():
    loader = evenflow.utils.data.DataLoader(range(5), 2, sampler=rewinding(object))
    assert [batch.tolist() for batch in first_batches(loader)] == [[0, 1], [2, 3], [4]]


def test_a_stream_needs_only_next_and_goes_on_after_an_error():
    def program(t):
        class Stream(t.utils.data.IterableDataset):
            def __iter__(self):
                divisors = iter([1, 0, 2, 3])
                return type("Cursor", (), {"__next__": lambda _: 6 // next(divisors)})()

        batches = iter(t.utils.data.DataLoader(Stream()))
        first = next(batches)
        with pytest.raises(ZeroDivisionError):
            next(batches)
        return first, list(batches)

    agree(program)


@pytest.mark.parametrize("drop_last", [False, True])
def test_the_batch_size_changes_within_an_epoch(drop_last):
    def program(t):
        loader = t.utils.data.DataLoader(range(9), 2, drop_last=drop_last)
        next(batches := iter(loader))
        loader.batch_sampler.batch_size = 3
        return list(batches)

    agree(program)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}])
def test_a_sampler_that_shuffles_when_asked_for_an_iterator(options):
    def program(t):
        class Shuffled(t.utils.data.Sampler):
            def __iter__(self):
                return iter(t.randperm(6).view(3, 2).tolist())

        t.manual_seed(0)
        loader = t.utils.data.DataLoader(range(6), batch_sampler=Shuffled(), **options)
        return [*loader, *loader]

    agree(program)


@pytest.mark.parametrize(
    "sample",
    [deque([1], 3), UserList([1.5]), range(2), MappingProxyType({"a": 1}), UserDict(a=np.ones(1)), np.str_("a")],
    ids=lambda sample: type(sample).__name__,
)
def test_other_containers_keep_their_type(sample):
    agree(lambda t: repr([t.utils.data.default_collate([sample] * 2), t.utils.data.default_convert(sample)]))


def test_stacked_datasets():
    def program(t):
        data, rows = t.utils.data, t.arange(6).view(3, 2)
        pairs, named = data.StackDataset(rows, "abc"), data.StackDataset(x=rows, y=range(3))
        return pairs[1], repr(named[2]), list(data.DataLoader(pairs, 2)), repr(list(data.DataLoader(named, 2)))

    agree(program)
    both_refuse(lambda t: t.utils.data.StackDataset("ab", "abc"))
