"""Low-rank truncation of an emulator's block, in the chi-squared metric of one analysis's data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.theory.emulator import layout
from knotsky_hpc.theory.emulator.series import ChebyshevSeries, VariableTransform
from knotsky_hpc.theory.emulator.specification import Corner, EmulatorSpecification
from knotsky_hpc.theory.emulator.table import EmulatorBlock, EmulatorTable, compute_deviation_factor

# A term is dropped if it changes all the bands together by less than this many standard deviations: for the power law,
# and for a typical deviation from it, which is about 15% and so far more than data like Planck's allow.
_POWER_LAW_TOLERANCE = 0.004
_RESPONSE_TOLERANCE = 0.1
# Data that end below this l leave some of the k range of the equivalent power law unconstrained. P(k) then deviates
# from it by far more, and the tolerance is tighter.
_CONSTRAINING_LMAX = 2500
_UNCONSTRAINED_RESPONSE_TOLERANCE = 0.003
_POINTS_PER_REGION = 128
_METRIC_STRIDE = 16


@dataclass(frozen=True)
class WeightedCosmologies:
    """A sample of an analysis's prior, weighted by training region as the emulator's own fit is."""

    variables: Array
    """The series' variables, of shape (variable_count, point_count)."""
    weights: Array
    """Shape (point_count,). Their squares sum to one."""
    angle: Array
    """theta_s / REFERENCE_THETA_S, of shape (point_count,)."""
    deviation_factor: Array
    """See `compute_deviation_factor`."""
    specification: EmulatorSpecification

    @classmethod
    def from_prior_box(cls, emulator: EmulatorTable, low: Corner, high: Corner) -> Self:
        """Draw a seeded uniform sample of each training region's cosmologies between `low` and `high`."""
        specification, rng = emulator.specification, np.random.default_rng(0)
        transform, points, weights = VariableTransform(specification), [], []
        unbounded_power_law = np.array([[-np.inf, np.inf]] * 2)
        prior_low, prior_high = transform.make_coordinates(np.array([low, high]).T, unbounded_power_law).T
        for index, region in enumerate(specification.regions):
            start, stop = np.maximum(prior_low, region.low), np.minimum(prior_high, region.high)
            if (start <= stop).all():
                points.append(rng.uniform(start, stop, (_POINTS_PER_REGION, len(start))))
                weights.append(np.full(_POINTS_PER_REGION, specification.region_weight_ratio**index))
        variables, weight = transform(np.vstack(points).T), np.concatenate(weights)
        angle = np.exp(emulator.scales(variables)[layout.ScaleOutput.ANGLE])
        factor = compute_deviation_factor(emulator.k_nodes, emulator.k_node_scales, specification.resolution_factor)
        return cls(variables, weight / np.linalg.norm(weight), angle, factor, specification)

    def compute_max_envelope(self, block_name: str, block: EmulatorBlock) -> Array:
        """Return the maximum over the sample of the block's envelope, at each of its multipoles."""
        maximum = np.exp(block.envelope_basis @ block.envelope(self.variables)).max(axis=1)
        return np.asarray(np.interp(layout.get_block_multipoles(block_name, self.specification), block.nodes, maximum))


def reduce_block(
    block_name: str, block: EmulatorBlock, weights: Array, cosmologies: WeightedCosmologies, lmax: int
) -> EmulatorBlock:
    """Approximate `block` with the fewest nodes, modes and terms that the data can distinguish from it.

    Parameters
    ----------
    block_name, block
        The block, such as "tt high".
    weights
        From the block's multipoles to the bands in units of their errors, of shape (band_count, multipole_count).
    cosmologies
        The sample over which the error is averaged.
    lmax
        The last multipole of all the data.

    Returns
    -------
    The reduced block. Any non-linear correction is merged into its other terms.
    """
    is_scaled, node_count = block_name.endswith("high"), weights.shape[1]
    if is_scaled:
        last_ell = layout.get_block_multipoles(block_name, cosmologies.specification)[node_count - 1]
        # The prior's largest acoustic angle is slightly larger than the sample's.
        last_scaled_ell = last_ell * 1.05 * cosmologies.angle.max()
        node_count = min(int(np.searchsorted(block.nodes, last_scaled_ell)) + 4, len(block.nodes))
    basis, outputs = block.envelope_basis[:node_count], block.outputs[:node_count].astype(float)
    envelope, factors = block.envelope(cosmologies.variables), block.factors(cosmologies.variables)
    metric = _compute_error_metric(weights, np.exp(basis @ envelope), cosmologies, is_scaled)

    is_constant = block.is_constant_term
    constant_basis = outputs[:, is_constant] @ np.eye(len(factors))[block.factor_indices[is_constant]]
    envelope_mixing, basis = _truncate_modes(basis, envelope, metric, cosmologies)
    constant_mixing, constant_basis = _truncate_modes(constant_basis, factors, metric, cosmologies)
    constant_count = constant_basis.shape[1]
    mixing, inputs, columns = (
        [constant_mixing],
        [np.eye(block.inputs.shape[1])[[-1] * constant_count]],
        [constant_basis],
    )
    factor_indices = list(range(constant_count))

    # The principal components of the kernel over the sample, in the data's metric, each truncated to a low rank.
    tolerance = _RESPONSE_TOLERANCE if lmax >= _CONSTRAINING_LMAX else _UNCONSTRAINED_RESPONSE_TOLERANCE
    linear_factors = np.unique(block.factor_indices[~is_constant])
    term_masks = [block.factor_indices == factor for factor in linear_factors]
    kernels = np.array([outputs[:, mask] @ block.inputs[mask, :-1] for mask in term_masks])
    whitened = metric @ kernels @ cosmologies.deviation_factor
    flattened = whitened.reshape(len(linear_factors), -1)
    eigenvalues, eigenvectors = np.linalg.eigh(flattened @ flattened.T)
    gram_root = np.sqrt(np.maximum(eigenvalues, 0))[:, None] * eigenvectors.T
    weighted_factors = factors[linear_factors] * cosmologies.weights
    left, component_norms, right = np.linalg.svd(gram_root @ weighted_factors, full_matrices=False)
    for index in range(max(int(np.sum(component_norms > tolerance)), 1)):
        combination = weighted_factors @ right[index]
        kernel = np.tensordot(combination, kernels, 1)
        u, singular_values, v = np.linalg.svd(np.tensordot(combination, whitened, 1), full_matrices=False)
        # The first component dominates the response, and is the one that the posterior explores.
        rank = max(int(np.sum(singular_values > (tolerance / 4 if index == 0 else tolerance))), 1)
        columns.append(kernel @ cosmologies.deviation_factor @ v[:rank].T / singular_values[:rank])
        inputs.append(np.pad(u[:, :rank].T @ metric @ kernel, ((0, 0), (0, 1))))
        factor_indices += [factor_indices[-1] + 1] * rank
        mixing.append(
            ((left[:, index] @ gram_root / component_norms[index]) @ np.eye(len(factors))[linear_factors])[None]
        )
    return EmulatorBlock(
        nodes=block.nodes[:node_count],
        envelope=ChebyshevSeries(block.envelope.exponents, block.envelope.coefficients @ envelope_mixing.T),
        envelope_basis=basis,
        factors=ChebyshevSeries(block.factors.exponents, block.factors.coefficients @ np.vstack(mixing).T),
        factor_indices=np.array(factor_indices),
        inputs=np.vstack(inputs),
        outputs=np.hstack(columns),
        halofit=np.zeros(len(factor_indices), dtype=bool),
    )


def _compute_error_metric(weights: Array, envelope: Array, cosmologies: WeightedCosmologies, is_scaled: bool) -> Array:
    """Return M (node_count, node_count), with |M e|^2 the mean chi-squared of a fractional error e at the nodes."""
    node_count, ell_step = len(envelope), layout.get_ell_step(cosmologies.specification)
    gram, triangular_weights = np.zeros((node_count, node_count)), np.asarray(np.linalg.qr(weights, mode="r"))
    for point in range(0, len(cosmologies.angle), _METRIC_STRIDE):
        values = np.diag(envelope[:, point])
        if is_scaled:
            at_multipoles = np.empty((triangular_weights.shape[1], node_count))
            layout.interpolate_scaled_nodes(
                values, np.full(node_count, cosmologies.angle[point]), at_multipoles, ell_step
            )
            values = at_multipoles
        whitened = triangular_weights @ values * cosmologies.weights[point]
        gram += _METRIC_STRIDE * whitened.T @ whitened
    # The diagonal term keeps a node that the sample does not constrain accurate to about one percent.
    return np.linalg.cholesky(gram + (1 + 1e-12 * gram.max()) * np.eye(len(gram))).T


def _truncate_modes(
    basis: Array, factors: Array, metric: Array, cosmologies: WeightedCosmologies
) -> tuple[Array, Array]:
    """Truncate the SVD of `basis` (node_count, mode_count) @ `factors` (mode_count, point_count).

    Returns the matrix from the old factors to the new, and the new basis.
    """
    weighted_factors = factors * cosmologies.weights
    left, singular_values, right = np.linalg.svd(metric @ basis @ weighted_factors, full_matrices=False)
    rank = max(int(np.sum(singular_values > _POWER_LAW_TOLERANCE)), 1)
    mixing = left[:, :rank].T @ metric @ basis / singular_values[:rank, None]
    return mixing, basis @ weighted_factors @ right[:rank].T
