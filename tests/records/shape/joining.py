from harness import TAIL, Record, args, refused


def lists(make, scalars=True, mixed_ranks=False):
    """The flags say whether the op takes 0-dim tensors, and a vector beside a column."""
    yield args([make(), make()]).refused_if(not scalars)
    yield from (args([make(*shape), make(*shape)]) for shape in [(TAIL,), (0, 3), (2, 3, 2)])
    yield args((make(2, 3, layout="gapped"), make(2, 3, dtype="int16")))
    yield args([make(2), make(2, 1)]).refused_if(not mixed_ranks)
    yield from (refused([make(2, 3), make(3, 2)]), refused([]), refused([make(2), 1]))


def along_dims(make, new_dims):
    """`new_dims` is how many dimensions the op adds."""
    yield from lists(make, scalars=new_dims > 0)
    yield from (args([make(2, 3), make(2, 3)], dim).refused_if(dim >= 2 + new_dims) for dim in (1, -1, 2, 3))
    yield args([make(0), make(2, 3), make(2, 1)], dim=1).refused_if(new_dims)
    yield from (args([make(0), make(0)], 1), refused(make(2, 2)))
    if make.dtype == "float32":
        for layout in ("channels_last", "contiguous"):
            images = [make(2, 3, 2, 2, layout="channels_last"), make(2, 3, 2, 2, layout=layout)]
            yield from (args(images, dim).refused_if(dim >= 4 + new_dims) for dim in (1, 3, 4))


RECORDS = [
    Record("cat", lambda make: along_dims(make, new_dims=0)),
    Record("stack", lambda make: along_dims(make, new_dims=1)),
    *(Record(name, lists) for name in ("hstack", "vstack", "dstack")),
    Record("column_stack", lambda make: lists(make, mixed_ranks=True)),
]
