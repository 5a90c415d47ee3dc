"""Well-conditioned inputs, on which two correct implementations agree."""

import functools
from dataclasses import replace

import harness
import numpy as np
from harness import args, refused

Record = functools.partial(harness.Record, dtypes=["float32", "float64"], slack=10)
RECORDS = []


def entries(make, *shape):
    return make(*shape, low=-1, high=1).values


def general(make, *shape, **options):
    """Matrices with a large entry in each row or column, off the diagonal so that pivoting moves rows."""
    return make.of(entries(make, *shape) + 3 * np.roll(np.eye(*shape[-2:]), 1, -2), **options)


def dominant(make, *shape):
    """Matrices of which either triangle is well-conditioned. The other one must be ignored."""
    return make.of(entries(make, *shape) + 3 * np.eye(shape[-1]))


def positive(make, *shape):
    root = entries(make, *shape)
    return make.of(root @ root.conj().mT + np.eye(shape[-1]))


def squares(make, matrix=general):
    yield from (args(matrix(make, *shape)) for shape in [(2, 3, 3), (5, 5), (1, 1), (0, 0), (0, 2, 2)])
    yield from (refused(make(2, 3)), refused(make(3)))


def rectangles(make):
    yield from (args(general(make, *shape)) for shape in [(2, 4, 3), (2, 5), (3, 3), (0, 3), (2, 0), (0, 2, 2)])
    yield refused(make(3))


def having(samples, *options):
    """The samples once with each dict of keywords."""
    return lambda make: [replace(each, kwargs=each.kwargs | keywords) for keywords in options for each in samples(make)]


def systems(make, matrix=general, left=True):
    """Pairs of a square matrix and a right-hand side."""
    shapes = [((2, 3, 3), (2, 3, 2)), ((3, 3), (2, 3, 3)), ((2, 1, 4, 4), (3, 4, 1)), ((0, 0), (0, 2))]
    shapes += [((3, 3), (3, 0))]
    for first, second in shapes:
        values = entries(make, *second)
        yield args(matrix(make, *first), make.of(values if left else values.mT), **({} if left else {"left": False}))
    yield from (refused(matrix(make, 3, 3), make(2, 2)), refused(matrix(make, 2, 3, 3), make(3, 3, 3)))


def swapped(samples):
    return lambda make: [replace(each, args=each.args[::-1]) for each in samples(make)]
