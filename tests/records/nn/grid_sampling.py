import itertools

from harness import Record, args, refused

SOME = ["int64", "float64"]


def points(make, *shape):
    return make(*shape, low=-2.5, high=2.5)


def grid_sample(make):
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    for settings in itertools.product(modes, paddings, (False, True)):
        yield args(make(2, 3, 4, 5), points(make, 2, 3, 6, 2), *settings)
    yield args(make(2, 3, 1, 5), points(make, 2, 3, 6, 2), "bilinear", "reflection", True)
    if make.dtype == "float64":
        yield args(make(2, 3, 4, 5), points(make, 2, 0, 6, 2))
    yield refused(make(2, 3, 4, 5), points(make, 1, 3, 6, 2))
    yield refused(make(2, 3, 4, 5), points(make, 2, 3, 6, 2), "linear")


def grid_sampler(make):
    volume, grid = make(2, 3, 2, 4, 5), points(make, 2, 2, 3, 6, 3)
    return [args(volume, grid, 0, 1, False), refused(volume, grid, 2, 1, False)]


def affine_grid(make):
    yield args(make(2, 2, 3), (2, 3, 4, 5))
    yield args(make(2, 3, 4), (2, 3, 1, 4, 5), align_corners=True)
    yield from (refused(make(2, 2, 3), size) for size in [(2, 3, 4), (2, 3, 0, 5), (1, 3, 4, 5), (2, 3, 4, 5, 6)])


RECORDS = [
    Record("nn.functional.grid_sample", grid_sample, SOME),
    Record("grid_sampler", grid_sampler, SOME),
    Record("nn.functional.affine_grid", affine_grid, SOME),
]
