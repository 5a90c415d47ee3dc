from records.linalg.factorizations.matrices import Record, squares

RECORDS = [Record("matrix_exp", squares)]
