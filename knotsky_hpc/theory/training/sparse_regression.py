"""Weighted least squares for a sparse Chebyshev series, by forward selection of its terms."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.theory.emulator.series import ChebyshevSeries, evaluate_chebyshev_terms

_MAX_DEGREE = 14


def fit_series(
    x: Array, y: Array, weights: Array, groups: Indices, tolerance: float, max_term_count: int = 400
) -> ChebyshevSeries:
    """Fit a series, adding terms until the error reaches `tolerance` or the validation error stops falling.

    Parameters
    ----------
    x
        The variables, of shape (variable_count, row_count), in [-1, 1].
    y
        The targets, of shape (row_count, output_count).
    weights
        The factor on each row's residual, of shape (row_count,).
    groups
        Shape (row_count,). Rows of one group are correlated; a sixth of the groups form the validation set.
    tolerance
        The weighted rms over the rows of the norm of the residual.
    max_term_count
        An upper bound on the number of terms.

    Returns
    -------
    The series, fitted to all rows.
    """
    is_validation = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % 6 == 5
    is_training, target = ~is_validation, y * weights[:, None]
    if is_validation.any():
        exponents = _select_terms(x[:, is_training], y[is_training], weights[is_training], tolerance, max_term_count)
        design = evaluate_chebyshev_terms(exponents, x).T * weights[:, None]
        q, r = np.linalg.qr(design[is_training])
        validation_basis, residual = np.linalg.solve(r.T, design[is_validation].T), target[is_validation].copy()
        log_errors = []
        for column, coefficients in zip(validation_basis, q.T @ target[is_training], strict=True):
            residual -= np.outer(column, coefficients)
            # A geometric mean, so that one poorly fitted corner of the region does not stop the fit everywhere.
            log_errors.append(np.log((residual**2).sum(axis=1) + tolerance**2).mean())
        max_term_count = int(np.argmax(log_errors <= np.min(log_errors) + 0.03)) + 1
    exponents = _select_terms(x, y, weights, tolerance, max_term_count)
    design = evaluate_chebyshev_terms(exponents, x).T * weights[:, None]
    return ChebyshevSeries(exponents, np.linalg.lstsq(design, target)[0])


def _select_terms(x: Array, y: Array, weights: Array, tolerance: float, max_term_count: int) -> Indices:
    """Return the exponents that greedy forward selection picks, among the neighbours of the terms selected so far."""
    x = np.ascontiguousarray(x)
    residual, target_error = y * weights[:, None], tolerance**2 * (weights**2).sum()
    orthonormal_basis = np.empty((0, len(weights)))
    selected: list[tuple[int, ...]] = []
    candidates: list[tuple[int, ...]] = []
    pending, visited = [(0,) * len(x)], {(0,) * len(x)}
    # For each candidate: its column, its product with the residual, its squared norm, and the part of that norm which
    # is orthogonal to the selected terms.
    columns, overlaps = orthonormal_basis, np.empty((0, y.shape[1]))
    norms, orthogonal_norms = np.empty(0), np.empty(0)
    max_count = min(max_term_count, 0.7 * len(weights))
    while len(selected) < max_count and (not selected or (residual**2).sum() > target_error):
        if pending:
            new_columns = evaluate_chebyshev_terms(np.array(pending), x) * weights
            new_norms = (new_columns**2).sum(axis=1)
            spanned_norms = ((new_columns @ orthonormal_basis.T) ** 2).sum(axis=1)
            candidates += pending
            columns, overlaps = np.vstack([columns, new_columns]), np.vstack([overlaps, new_columns @ residual])
            norms, orthogonal_norms = (
                np.append(norms, new_norms),
                np.append(orthogonal_norms, new_norms - spanned_norms),
            )
        # A term that the others nearly span would enter with large, cancelling coefficients.
        regularised_norms = orthogonal_norms + 1e-3 * norms + 1e-300
        gain = np.where(orthogonal_norms > 1e-6 * norms, (overlaps**2).sum(axis=1) / regularised_norms, 0)
        gain *= 0.8 ** np.sum(candidates, axis=1)
        best = int(np.argmax(gain))
        if selected and gain[best] <= 0:
            break
        direction = columns[best]
        # Gram-Schmidt, twice for numerical stability.
        for _ in range(2):
            direction = direction - orthonormal_basis.T @ (orthonormal_basis @ direction)
        direction /= np.linalg.norm(direction)
        coefficients, projections = direction @ residual, columns @ direction
        residual = residual - np.outer(direction, coefficients)
        overlaps = overlaps - np.outer(projections, coefficients)
        orthogonal_norms = orthogonal_norms - projections**2
        orthonormal_basis = np.vstack([orthonormal_basis, direction])
        selected.append(candidates[best])
        pending = sorted(_get_neighbouring_terms(candidates[best]) - visited)
        visited.update(pending)
    return np.array(selected)


def _get_neighbouring_terms(term: tuple[int, ...]) -> set[tuple[int, ...]]:
    """Return the exponents that differ from `term` by +1, +2 or -1 in one variable."""
    neighbours = term + np.vstack([step * np.eye(len(term), dtype=int) for step in (1, 2, -1)])
    return {tuple(map(int, each)) for each in neighbours if each.min() >= 0 and each.max() <= _MAX_DEGREE}
