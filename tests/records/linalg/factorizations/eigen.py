from records.linalg.factorizations.matrices import Record, having, squares

TRIANGLES = having(squares, {}, {"UPLO": "U"})


def without_phases(pair):
    """Each eigenvector may be scaled by any number of magnitude 1."""
    values, vectors = pair
    return values, vectors * vectors[..., :1, :].conj()


RECORDS = [Record("linalg.eigh", TRIANGLES, observe=without_phases), Record("linalg.eigvalsh", TRIANGLES)]
