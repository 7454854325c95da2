"""The directions in which rows vary most."""

import numpy as np


def compute_principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """(columns, up to count), of centred rows, the first first."""
    if rows.shape[1] <= 10 * count:
        return np.linalg.eigh(rows.T @ rows)[1][:, : -count - 1 : -1]
    from sklearn.utils.extmath import randomized_svd

    return randomized_svd(rows, count, n_iter=3, random_state=0)[2].T
