"""From CLASS's results at one cosmology to the regression targets at the emulator's nodes."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.interpolate import CubicSpline

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.primordial.parametric import compute_power_law
from knotsky_hpc.theory.boltzmann.kernels import compute_curvature_correction, interpolate_multipoles
from knotsky_hpc.theory.coordinates import LN_A_S_ROW, POWER_LAW_ROWS
from knotsky_hpc.theory.emulator.layout import SCALAR_SPECTRA, ScaleOutput, compute_k_nodes, get_block_nodes
from knotsky_hpc.theory.emulator.specification import EmulatorSpecification
from knotsky_hpc.theory.training.flat_sky_lensing import FlatSkyLensing
from knotsky_hpc.theory.training.samples import TrainingSample

_POWER_LAW_VARIATION_COUNT = 4
# The flat-sky approximation fails below this l, where lensed BB is white noise.
_MIN_FLAT_SKY_ELL = 60
_LENSED_SPECTRA = ("tt", "te", "ee", "bb")


@stored_class("Rows")
@dataclass(frozen=True)
class TrainingRows:
    """The regression targets of one cosmology. Each dictionary is keyed by block name.

    Attributes
    ----------
    points
        Shape (variation_count, coordinate_count). CLASS ran the first; the others differ from it in ln_A_s and n_s.
    values
        The linear lensed spectra, of shape (variation_count, node_count).
    halofit
        Halofit's correction at the first point, of shape (node_count,), if the sample has it.
    tensors
        The spectra of the tensor modes, of shape (variation_count, node_count). Empty if there are none.
    kernels
        The lensed response to a fractional change of P at each k node, of shape (node_count, k_node_count).
    """

    points: Annotated[Array, stored_as("points")]
    values: Annotated[dict[str, Array], stored_as("values")]
    halofit: Annotated[dict[str, Array] | None, stored_as("halofit")]
    tensors: Annotated[dict[str, Array], stored_as("tensors")]
    kernels: Annotated[dict[str, Array], stored_as("kernels")]

    def select_block(self, block_name: str) -> TrainingRows:
        """Drop the other blocks' kernels, which take most of the memory."""
        return replace(self, kernels={block_name: self.kernels[block_name]})


def compute_calibration_factor(sample_spectra: Array, reference: Spectra) -> Array:
    """Return the ratio of the exact backend's spectra to a training sample's, whose CLASS run reaches a higher l.

    The ratio differs from one by only 1e-4, but so coherently in l that Planck's likelihood is sensitive to it. Its
    rows are `SCALAR_SPECTRA`, and its columns start at l = 2.
    """
    reference_spectra = np.array([reference[name][2:] for name in SCALAR_SPECTRA])
    tt, _, ee, pp = reference_spectra / sample_spectra[:, 2 : len(reference["tt"])]
    return np.array([tt, np.sqrt(tt * ee), ee, pp])


def compute_training_rows(
    shared: tuple[EmulatorSpecification, Array | None], task: tuple[int, TrainingSample]
) -> TrainingRows:
    """Compute the regression targets of one sample.

    Parameters
    ----------
    shared
        The specification, and the stacked `compute_calibration_factor` without and with halofit, or None.
    task
        The sample's index, which seeds its variations of the power law, and the sample.

    Returns
    -------
    The targets at the nodes of every block.
    """
    (specification, calibration_factors), (sample_index, sample) = shared, task
    points = _vary_power_law(specification, sample.point, sample_index)
    k_nodes = compute_k_nodes(specification)
    lnk = k_nodes - np.log(sample.scales[ScaleOutput.DISTANCE])
    power = 1e-10 * np.exp(compute_power_law(lnk[:, None], *points.T[POWER_LAW_ROWS]))
    lensing = FlatSkyLensing(sample.ell[-1], specification.bb)
    corrections = dict(zip(_LENSED_SPECTRA, _compute_lensing_corrections(sample, lensing, power), strict=False))
    class_ell = np.arange(2, sample.linear.shape[1])

    values: dict[str, Array] = {}
    halofit: dict[str, Array] = {}
    tensors, kernels = {}, {}
    for block_name, nodes in get_block_nodes(specification).items():
        name, ell_range = block_name.split()
        row = specification.spectra.index(name)
        ell = nodes / sample.scales[ScaleOutput.ANGLE] if ell_range == "high" else nodes
        # The columns are the spectrum of each power law, and then the first one's response at each k node.
        if name == "bb":
            columns = interpolate_multipoles(name, lensing.ell, corrections[name], np.maximum(ell, _MIN_FLAT_SKY_ELL))
        else:
            unlensed_kernel = interpolate_multipoles(name, sample.ell, sample.kernels[row], ell)
            columns = np.column_stack([unlensed_kernel @ power, unlensed_kernel * power[:, 0]])
            if name != "pp":
                columns += interpolate_multipoles(name, lensing.ell, corrections[name], ell)
        predicted = columns[:, : len(points)].T
        kernels[block_name] = (columns[:, len(points) :] @ compute_curvature_correction(k_nodes)).astype(np.float32)

        clipped_ell, calibration = np.minimum(ell, class_ell[-1]), np.ones((2, len(ell)))
        if calibration_factors is not None:
            calibration = np.array(
                [np.interp(ell, class_ell[: factor.shape[1]], factor[row]) for factor in calibration_factors]
            )
        if name == "pp":
            # At the largest acoustic angles CLASS's output ends before the last nodes, but its kernel does not.
            clipped_kernel = interpolate_multipoles(name, sample.ell, sample.kernels[row], clipped_ell)
            calibration *= predicted[0] / (clipped_kernel @ power[:, 0])
        linear_calibration, halofit_calibration = calibration
        linear = CubicSpline(class_ell, sample.linear[row, 2:])(clipped_ell) * linear_calibration

        # CLASS gives the spectrum and the kernel its change. te crosses zero, so it is scaled as tt is.
        reference = values[f"tt {ell_range}"] if name == "te" else predicted
        values[block_name] = predicted + (linear - predicted[0]) * (reference / reference[0])
        if name != "te":
            kernels[block_name] *= (values[block_name][0] / predicted[0])[:, None]
        if sample.halofit is not None:
            nonlinear = CubicSpline(class_ell, sample.halofit[row, 2:])(clipped_ell) * halofit_calibration
            halofit[block_name] = nonlinear - linear
        if sample.tensors is not None and name != "pp":
            tensor_spectrum = sample.tensors[row, 2:]
            at_nodes = np.interp(ell, class_ell[: len(tensor_spectrum)], tensor_spectrum, right=0)
            tensors[block_name] = np.exp(points[:, [LN_A_S_ROW]] - points[0, LN_A_S_ROW]) * at_nodes
    return TrainingRows(points, values, halofit or None, tensors, kernels)


def _vary_power_law(specification: EmulatorSpecification, point: Array, seed: int) -> Array:
    """Return `point`, and copies of it with ln_A_s and n_s from a Latin hypercube over the valid region."""
    from scipy.stats import qmc

    low, high = specification.valid_region.low[POWER_LAW_ROWS], specification.valid_region.high[POWER_LAW_ROWS]
    points = np.tile(point, (_POWER_LAW_VARIATION_COUNT + 1, 1))
    unit = qmc.LatinHypercube(2, rng=seed).random(_POWER_LAW_VARIATION_COUNT)
    points[1:, POWER_LAW_ROWS] = low + np.subtract(high, low) * unit
    return points


def _compute_lensing_corrections(sample: TrainingSample, lensing: FlatSkyLensing, power: Array) -> Array:
    """Return what lensing adds, in shape (3 or 4, ell_count, column_count).

    The columns are the spectrum of each column of `power`, and then the first one's response at each k node.
    """
    named_kernels = zip(SCALAR_SPECTRA, sample.kernels, strict=True)
    kernels = np.array(
        [interpolate_multipoles(name, sample.ell, kernel, lensing.ell) for name, kernel in named_kernels]
    )
    potential_row = SCALAR_SPECTRA.index("pp")
    cmb_rows = slice(potential_row)
    unlensed = np.moveaxis(kernels @ power, 2, 0)
    deflections = [lensing.compute_deflection(spectra[potential_row]) for spectra in unlensed]
    corrections = [
        lensing.compute_correction(lensing.compute_operators(deflection), spectra[cmb_rows])
        for deflection, spectra in zip(deflections, unlensed, strict=True)
    ]
    responses = kernels * power[:, 0]
    direct = lensing.compute_correction(lensing.compute_operators(deflections[0]), responses[cmb_rows])
    indirect = lensing.compute_potential_response(deflections[0], unlensed[0, cmb_rows], responses[potential_row])
    return np.concatenate([np.stack(corrections, axis=2), direct + indirect], axis=2)
