from harness import Record, args, refused

CASES = [
    ("ij,jk", [2, 3], [3, 4]),
    ("ij , jk -> ki", [2, 3], [3, 4]),
    ("bhqk,bkhd->bqhd", [2, 3, 4, 5], [2, 5, 3, 2]),
    ("abk,bik->iab", [4, 2, 3], [2, 5, 3]),
    ("...ij,...jk->...ik", [2, 1, 3, 4], [5, 4, 2]),
    ("ij,jk->ik", [2, 1], [3, 4]),
    ("ij,jk->ik", [2, 0], [0, 4]),
    ("ij,k->ik", [2, 3], [4]),
    ("ij,jk,kl->il", [2, 3], [3, 4], [4, 2]),
    ("bad,ca->cb", [3, 3, 2], [3, 3]),
    ("d,ebc->cbed", [3], [1, 2, 1]),
    ("cd,d,eb->dce", [3, 2], [2], [4, 1]),
    ("i,i,i", [3], [3], [3]),
    (",i", [], [3]),
    ("iji->ij", [3, 2, 3]),
    ("iii", [3, 3, 3]),
    ("bA", [2, 3]),
    ("i...->i", [2, 3, 4]),
]
BAD_CASES = [
    ("ii", [1, 3]),
    ("i,i", [2], [3]),
    ("ij", [2]),
    ("i,j", [2]),
    ("i->j", [2]),
    ("i->ii", [2]),
    ("i$", [2, 2]),
    ("...i...", [2]),
]


def equations(make):
    for equation, *shapes in CASES:
        yield args(equation, *(make(*shape, low=-2, high=2) for shape in shapes))
    for equation, *shapes in BAD_CASES:
        yield refused(equation, *(make(*shape) for shape in shapes))
    yield args("i,j", [make(2), make(3)])
    yield args(make(2, 3), [..., 1], make(3, 4), [1, 30], [30, ...])
    yield refused(make(2), [52])


RECORDS = [Record("einsum", equations, ["int32", "float32", "float64"], slack=2)]
