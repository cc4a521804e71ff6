"""Warnings of other libraries that do not apply to the `evidence` command."""

import warnings


def ignore_blas_warning() -> None:
    """Ignore PyTensor's warning that its C backend has no BLAS. The samplers multiply matrices through NumPy."""
    warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS installation", UserWarning)
