from records.linalg.factorizations.matrices import Record, having, squares

TRIANGLES = having(squares, {}, {"UPLO": "U"})


def without_phases(pair):
    """Each eigenvector may be scaled by any number of magnitude 1."""
    values, vectors = pair
    return values, vectors * vectors[..., :1, :].conj()


def ranks(values):
    """LAPACK returns general eigenvalues in any order. A key that no two of them share puts them in one."""
    return (values.real + 0.3 * values.imag).argsort(-1)


def ordered(pair):
    values, vectors = without_phases(pair)
    order = ranks(values)
    return values.gather(-1, order), vectors.gather(-1, order.unsqueeze(-2).expand(vectors.shape)), pair[1].stride()


RECORDS = [
    Record("linalg.eigh", TRIANGLES, observe=without_phases),
    Record("linalg.eigvalsh", TRIANGLES),
    Record("linalg.eig", squares, observe=ordered),
    Record("linalg.eigvals", squares, observe=lambda values: values.gather(-1, ranks(values))),
]
