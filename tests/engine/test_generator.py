import copy
import pickle

import pytest
import torch
from harness import agree, both_refuse

import evenflow


def mixed_draws(library, device="cpu"):
    """Odd counts of normal samples leave a spare one, and the whole crosses a refill of the twister."""
    on = {"device": device if library is evenflow else "cpu"}
    return [
        library.randn(3, **on),
        library.randperm(700, **on),
        library.randn(0, **on),
        library.randn(37, dtype=library.float64, **on),
        library.randn(1, **on),
        library.randn(20, dtype=library.float16, **on),
        library.randint(10, (5,), **on),
        library.randn(5, **on),
        library.rand(4, **on),
    ]


@pytest.mark.parametrize("seed", [0, 1337, -1, 2**40 + 5])
def test_a_seed_gives_pytorchs_stream(seed, device):
    agree(lambda library: (library.manual_seed(seed).initial_seed(), mixed_draws(library, device)))


def test_a_seed_has_64_bits():
    both_refuse(lambda library: library.manual_seed(2**64))


def test_an_unseeded_generator_starts_as_pytorchs():
    agree(lambda library: library.rand(3, generator=library.Generator()))


def test_float32_uniform_samples_are_equal_bit_for_bit(device):
    def sample(library, device):
        library.manual_seed(5)
        return library.empty(10_000, device=device).uniform_(-0.37, 0.37).tolist()

    assert sample(evenflow, device) == sample(torch, "cpu")


@pytest.mark.parametrize("used", [0, 3, 312])
@pytest.mark.parametrize("source", [torch, evenflow], ids=lambda library: library.__name__)
def test_states_carry_over_between_the_libraries(source, used):
    source.manual_seed(9)
    source.randn(used, 2)[:, 0].normal_()
    state = source.get_rng_state().numpy()
    expected = mixed_draws(source)[-1].tolist()

    def resumed(library):
        library.manual_seed(0)
        library.set_rng_state(library.tensor(state))
        return library.initial_seed(), mixed_draws(library)

    agree(resumed)
    assert resumed(torch)[1][-1].tolist() == expected


@pytest.mark.parametrize(("size", "dtype"), [(5056, "float32"), (5056, "uint8"), (7, "uint8")])
def test_a_bad_state_is_refused(size, dtype):
    both_refuse(lambda library: library.set_rng_state(library.zeros(size, dtype=getattr(library, dtype))))


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, evenflow.Generator.clone_state, lambda g: pickle.loads(pickle.dumps(g))]
)
def test_a_copy_goes_on_by_itself(clone):
    generator = evenflow.Generator().manual_seed(3)
    evenflow.randn(1, generator=generator)
    first, second = (evenflow.randn(4, generator=each).tolist() for each in (generator, clone(generator)))
    assert first == second


def test_fork_rng_undoes_its_draws():
    def program(library):
        library.manual_seed(2)
        with library.random.fork_rng(devices=[]):
            library.rand(3)
        return library.rand(3)

    agree(program)


def test_seed_reports_the_seed_that_it_picked():
    seed, drawn = evenflow.seed(), evenflow.rand(3).tolist()
    assert evenflow.rand(3, generator=evenflow.manual_seed(seed)).tolist() == drawn


def test_a_fill_is_a_write_that_autograd_notices():
    def program(library):
        result = library.ones(20, requires_grad=True).exp()
        result.detach().normal_()
        result.sum().backward()

    both_refuse(program)


@pytest.mark.parametrize("name", ["rand", "randn"])
def test_numbers_are_drawn_in_the_dtype_of_out(name):
    def program(library):
        library.manual_seed(0)
        return getattr(library, name)(20, out=library.empty(0, dtype=library.float64))

    agree(program)
