"""Matrix factorizations and the solvers built on them. They compute on the host, in double precision."""
