"""The error of the factorizations. It has a module of its own, so that `evenflow.linalg` can name it cheaply."""


class LinAlgError(RuntimeError):
    """A matrix is singular or not positive definite, or an algorithm did not converge on it."""
