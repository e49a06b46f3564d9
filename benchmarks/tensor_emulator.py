"""The error of the tensor emulator against CLASS's own tensor spectra, over the default priors of the cosmology."""

import time

import numpy as np

from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.theory.boltzmann.configuration import ClassConfiguration
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.boltzmann.solver import COSMOLOGY_NAMES
from knotsky_hpc.theory.emulator.tensors import TENSOR_SPECTRA
from knotsky_hpc.theory.training.tensors import build_tensor_emulator

LOW, HIGH = (0.020, 0.1, 0.55, 0.02), (0.025, 0.2, 0.85, 0.20)
LN_A_T, N_T = 3.0, -0.2
ELL_RANGES = ((2, 30), (30, 150), (150, 500))
RANDOM_POINT_COUNT = 6


def main() -> None:
    start = time.process_time()
    emulator = build_tensor_emulator(LOW, HIGH, CosmologyExtension())
    print(f"Training: {time.process_time() - start:.0f} s of CPU")
    points = [
        [PLANCK_BEST_FIT[name] for name in COSMOLOGY_NAMES],
        *np.random.default_rng(1).uniform(LOW, HIGH, (RANDOM_POINT_COUNT, 4)),
    ]
    setup, errors = ClassConfiguration(CosmologyExtension(fixed=(("n_t", N_T), ("r", 1.0)))), []
    for point in points:
        expected = setup.compute_tensor_spectra(dict(zip(COSMOLOGY_NAMES, point, strict=True)), LN_A_T)
        outputs = emulator(np.array(point)[:, None], lambda lnk: LN_A_T + N_T * (lnk - np.log(0.05)))
        actual = dict(zip(TENSOR_SPECTRA, outputs.reshape(len(TENSOR_SPECTRA), -1), strict=True))
        errors.append(
            [
                [
                    np.abs(actual[name] - expected[name])[low:high].max() / np.abs(expected[name][low:high]).max()
                    for low, high in ELL_RANGES
                ]
                for name in TENSOR_SPECTRA
            ]
        )
    print(f"Largest error over the largest |D_l|, in % for l in {ELL_RANGES}: Planck's best fit, and the worst point")
    for name, at_best_fit, worst in zip(
        TENSOR_SPECTRA, 100 * np.array(errors[0]), 100 * np.max(errors, axis=0), strict=True
    ):
        print(name, at_best_fit.round(2), worst.round(2))


if __name__ == "__main__":
    main()
