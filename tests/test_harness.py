"""The comparisons with PyTorch fail when they should."""

import pytest
import torch
from harness import agree, agree_or_both_refuse, both_refuse


def test_agree_fails_on_a_refusal():
    with pytest.raises(RuntimeError):
        agree(lambda library: library.ones(-1))


@pytest.mark.parametrize(("in_torch", "in_evenflow"), [(1, 1), (1, -1), (-1, 1)])
def test_both_refuse_fails_if_either_library_answers(in_torch, in_evenflow):
    with pytest.raises(pytest.fail.Exception):
        both_refuse(lambda library: library.ones(in_torch if library is torch else in_evenflow))


def test_both_refuse_fails_on_an_error_of_another_class():
    with pytest.raises(TypeError):
        both_refuse(lambda library: library.ones(-1 if library is torch else "text"))


@pytest.mark.parametrize("compare", [agree, both_refuse, agree_or_both_refuse])
@pytest.mark.parametrize("mistake", [NameError, AttributeError, KeyError, AssertionError])
def test_a_mistake_in_the_test_is_no_refusal(compare, mistake):
    def program(library):
        raise mistake

    with pytest.raises(mistake):
        compare(program)
