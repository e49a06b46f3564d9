"""The fit of an emulator's blocks to their training rows. See `EmulatorBlock` for the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.ndimage import gaussian_filter1d

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.theory.emulator.layout import compute_k_nodes, get_block_nodes
from knotsky_hpc.theory.emulator.series import ChebyshevSeries, VariableTransform, merge_series
from knotsky_hpc.theory.emulator.specification import EmulatorSpecification
from knotsky_hpc.theory.emulator.table import EmulatorBlock, compute_deviation_factor
from knotsky_hpc.theory.training.incremental import get_base_block
from knotsky_hpc.theory.training.rows import TrainingRows
from knotsky_hpc.theory.training.sparse_regression import fit_series

# The rms fractional error at a node at which each fit stops, and below which a rank-one term is dropped.
BLOCK_TOLERANCES = {
    "tt high": 2e-5,
    "te high": 5e-5,
    "ee high": 5e-5,
    "tt low": 1e-4,
    "te low": 5e-4,
    "ee low": 5e-4,
    "pp low": 1e-4,
    "bb high": 3e-4,
    "bb low": 5e-4,
}
# The ranges between these multipoles are fitted separately: CLASS's lensing is noisy near its last multipole, and the
# reionisation signal oscillates with the cosmology.
BLOCK_BREAKPOINTS: dict[str, list[float]] = {
    "tt high": [2200, 2900, 3600],
    "te high": [2900],
    "ee high": [2900],
    "te low": [7.5, 31],
    "ee low": [7.5, 31],
    "bb low": [7.5, 31],
}
_TE_ENVELOPE_TOLERANCE = 2e-2
_MAX_KERNEL_COMPONENTS = 24


@dataclass(frozen=True)
class RegressionDesign:
    """The rows of a fit: their `variables` (variable_count, row_count), `weights`, and cosmology indices `groups`."""

    variables: Array
    weights: Array
    groups: Indices

    @classmethod
    def from_points(cls, specification: EmulatorSpecification, points: Array) -> Self:
        """Build it from `points` of shape (cosmology_count, variation_count, coordinate_count), ordered by region."""
        counts = [region.cosmology_count for region in specification.regions]
        cosmology_count, variation_count, _ = points.shape
        weights = np.repeat(specification.region_weight_ratio ** np.arange(len(counts)), counts)
        groups = np.repeat(np.arange(cosmology_count), variation_count)
        return cls(VariableTransform(specification)(points.reshape(len(groups), -1).T), weights[groups], groups)

    def __getitem__(self, rows: Indices | slice) -> RegressionDesign:
        return RegressionDesign(self.variables[:, rows], self.weights[rows], self.groups[rows])

    def fit_outputs(self, y: Array, tolerance: float) -> ChebyshevSeries:
        """Return the series for `y` (row_count, output_count). See `fit_series`."""
        return fit_series(self.variables, y, self.weights, self.groups, tolerance)

    def fit_modes(self, y: Array, tolerance: float) -> tuple[ChebyshevSeries, Array]:
        """Fit the leading principal components of `y` (row_count, node_count), to an rms `tolerance` per node.

        Returns their series, and their basis, of shape (node_count, mode_count).
        """
        norm_tolerance = tolerance * np.sqrt(y.shape[1])
        weighted = y * (self.weights / np.linalg.norm(self.weights))[:, None]
        _, singular_values, basis = np.linalg.svd(weighted, full_matrices=False)
        basis = basis[: max(int(np.sum(singular_values > norm_tolerance / 4)), 1)].T
        return self.fit_outputs(y @ basis, norm_tolerance), basis

    def fit_residual(self, base: ChebyshevSeries, y: Array, tolerance: float) -> ChebyshevSeries:
        """Return the series for `y` (row_count, output_count): `base`, plus `fit_modes` of the residual."""
        residual, basis = self.fit_modes(y - base(self.variables).T, tolerance)
        merged = merge_series([base, residual])
        return ChebyshevSeries(merged.exponents, merged.coefficients @ np.vstack([np.eye(y.shape[1]), basis.T]))

    def fit_ranges(self, y: Array, tolerance: float, breakpoints: Indices) -> tuple[ChebyshevSeries, Array]:
        """Apply `fit_modes` separately to each range of columns between `breakpoints`, and merge the results."""
        fits = [self.fit_modes(columns, tolerance) for columns in np.split(y, breakpoints, axis=1) if columns.size]
        series, bases = zip(*fits, strict=True)
        return merge_series(series), block_diag(*bases)


@dataclass(frozen=True)
class _RankOneTerms:
    """Part of a block's response. The fields are those of `EmulatorBlock`."""

    factors: ChebyshevSeries
    factor_indices: Indices
    inputs: Array
    outputs: Array


def compute_k_node_scales(specification: EmulatorSpecification, rows: TrainingRows) -> Array:
    """Return `EmulatorTable.k_node_scales`, of shape (k_node_count,), from the `rows` of a central cosmology.

    P(k) can be very large where no spectrum is sensitive to it, so errors at each k node are weighted by this scale.
    """
    responses = [rows.kernels[name] / rows.values[name][0][:, None] for name in ("tt low", "tt high", "pp low")]
    sensitivity = np.max([np.abs(response).max(axis=0) for response in responses], axis=0)
    return np.asarray(0.1 + 0.3 * np.gradient(compute_k_nodes(specification)) / np.maximum(sensitivity, 1e-8))


def fit_block(shared: tuple[EmulatorSpecification, Array], task: tuple[str, Sequence[TrainingRows]]) -> EmulatorBlock:
    """Fit one block. `shared` is the specification and the k node scales; `task` the block's name and all the rows."""
    (specification, k_node_scales), (block_name, all_rows) = shared, task
    tolerance, k_node_count = BLOCK_TOLERANCES[block_name], len(k_node_scales)
    design = RegressionDesign.from_points(specification, np.array([rows.points for rows in all_rows]))
    class_indices = np.arange(0, len(design.groups), len(all_rows[0].points))
    values, nodes = (
        np.vstack([rows.values[block_name] for rows in all_rows]),
        get_block_nodes(specification)[block_name],
    )
    breakpoints = np.searchsorted(nodes, BLOCK_BREAKPOINTS.get(block_name, []))
    base, base_node_count = get_base_block(block_name, specification) or (None, 0)

    envelope, basis = _fit_envelope(specification, design, block_name, all_rows, breakpoints, base, base_node_count)
    if block_name.startswith("te"):
        scale = np.exp(basis @ envelope(design.variables)).T
        linear_terms = _fit_residual_terms(base, False, design, values / scale, tolerance, breakpoints, k_node_count)
    else:
        # Dividing by the true spectrum keeps each kernel's sum at one, which matters where P(k) is close to zero.
        scale = values
        one = ChebyshevSeries(np.zeros((1, len(design.variables)), dtype=int), np.ones((1, 1)))
        linear_terms = [_make_constant_terms(one, np.ones((len(basis), 1)), k_node_count)]
    if block_name in all_rows[0].tensors:
        # At low l the tensor modes are up to a thousand times the lensed BB, so each node is normalised.
        tensors = np.vstack([rows.tensors[block_name] for rows in all_rows]) / scale
        rms = np.maximum(np.sqrt(np.average(tensors**2, axis=0, weights=design.weights**2)), 1)
        series, modes = design.fit_ranges(tensors / rms, tolerance, breakpoints)
        linear_terms.append(_make_constant_terms(series, modes * rms[:, None], k_node_count))

    kernels = np.array([rows.kernels[block_name] for rows in all_rows]) / scale[class_indices, :, None]
    factor = compute_deviation_factor(compute_k_nodes(specification), k_node_scales, specification.resolution_factor)
    linear_terms.append(_fit_response_terms(design[class_indices], kernels, factor, tolerance))

    halofit_indices = class_indices[[rows.halofit is not None for rows in all_rows]]
    halofit = np.array([rows.halofit[block_name] for rows in all_rows if rows.halofit is not None])
    halofit_terms = _fit_residual_terms(
        base, True, design[halofit_indices], halofit / scale[halofit_indices], tolerance, breakpoints, k_node_count
    )

    groups = [*linear_terms, *halofit_terms]
    offsets = np.cumsum([0, *(terms.factors.coefficients.shape[1] for terms in groups)])[:-1]
    term_counts = [len(terms.factor_indices) for terms in groups]
    return EmulatorBlock(
        nodes=nodes,
        envelope=envelope,
        envelope_basis=basis,
        factors=merge_series([terms.factors for terms in groups]),
        factor_indices=np.concatenate([terms.factor_indices for terms in groups]) + np.repeat(offsets, term_counts),
        inputs=np.vstack([terms.inputs for terms in groups]).astype(np.float32),
        outputs=np.hstack([terms.outputs for terms in groups]).astype(np.float32),
        halofit=np.repeat(np.arange(len(groups)) >= len(linear_terms), term_counts),
    )


def _fit_envelope(
    specification: EmulatorSpecification,
    design: RegressionDesign,
    block_name: str,
    all_rows: Sequence[TrainingRows],
    breakpoints: Indices,
    base: EmulatorBlock | None,
    base_node_count: int,
) -> tuple[ChebyshevSeries, Array]:
    """Return the series and the basis of the logarithm of a spectrum, or for te of a smoothed sqrt(tt ee)."""
    name, ell_range = block_name.split()
    base_values = (base.envelope_basis @ base.envelope(design.variables)).T if base else 0
    if name == "te":
        products = np.vstack([rows.values[f"tt {ell_range}"] * rows.values[f"ee {ell_range}"] for rows in all_rows])
        smoothed = gaussian_filter1d(np.log(products) / 2, 4 * specification.resolution_factor, mode="nearest")
        residual = smoothed - base_values
        # The base's terms for te are relative to its own envelope, which must therefore not change.
        residual[:, :base_node_count] = 0
        series, basis = design.fit_modes(residual, _TE_ENVELOPE_TOLERANCE)
    else:
        residual = np.log(np.vstack([rows.values[block_name] for rows in all_rows])) - base_values
        series, basis = design.fit_ranges(residual, BLOCK_TOLERANCES[block_name], breakpoints)
    return (merge_series([base.envelope, series]), np.hstack([base.envelope_basis, basis])) if base else (series, basis)


def _fit_residual_terms(
    base: EmulatorBlock | None,
    is_halofit: bool,
    design: RegressionDesign,
    y: Array,
    tolerance: float,
    breakpoints: Indices,
    k_node_count: int,
) -> list[_RankOneTerms]:
    """Return constant terms for `y` (row_count, node_count): the base's with `is_halofit`, and the residual's."""
    groups = []
    if base:
        indices = np.flatnonzero(base.halofit == is_halofit)
        base_terms = _make_constant_terms(base.factors.select_outputs(indices), base.outputs[:, indices], k_node_count)
        y = y - (base_terms.outputs @ base_terms.factors(design.variables)).T
        groups.append(base_terms)
    return [*groups, _make_constant_terms(*design.fit_ranges(y, tolerance, breakpoints), k_node_count)]


def _make_constant_terms(factors: ChebyshevSeries, basis: Array, k_node_count: int) -> _RankOneTerms:
    """Return terms that do not depend on the deviation of P(k) from its power law."""
    return _RankOneTerms(factors, np.arange(basis.shape[1]), np.eye(k_node_count + 1)[[-1] * basis.shape[1]], basis)


def _fit_response_terms(
    design: RegressionDesign, kernels: Array, deviation_factor: Array, tolerance: float
) -> _RankOneTerms:
    """Fit the principal components of `kernels` (cosmology_count, node_count, k_node_count), each at a low rank."""
    cosmology_count, node_count, _ = kernels.shape
    norm_tolerance = 3 * tolerance * np.sqrt(node_count)
    weights = design.weights / np.linalg.norm(design.weights)
    weighted = (kernels @ deviation_factor).reshape(cosmology_count, -1) * weights[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(weighted @ weighted.T)
    leading = np.flatnonzero(eigenvalues > norm_tolerance**2)[::-1][:_MAX_KERNEL_COMPONENTS]
    norms, mixing = np.sqrt(eigenvalues[leading]), eigenvectors[:, leading]
    factors = design.fit_outputs(mixing * norms / weights[:, None], norm_tolerance)
    components = np.einsum("cm,cnh->mnh", mixing * weights[:, None] / norms, kernels, optimize=True)
    inputs, outputs, factor_indices = [], [], []
    for index, component in enumerate(components):
        left, singular_values, _ = np.linalg.svd(component @ deviation_factor, full_matrices=False)
        left = left[:, singular_values * norms[index] > norm_tolerance / 4]
        outputs.append(left)
        inputs.append(np.pad(left.T @ component, ((0, 0), (0, 1))))
        factor_indices += [index] * left.shape[1]
    return _RankOneTerms(factors, np.array(factor_indices), np.vstack(inputs), np.hstack(outputs))
