"""The fraction of the prior that a spectrum rejects, by which the evidence is renormalised.

The sampler gives a rejected point zero likelihood, and so measures Z' = (1 - f) Z, where f is the rejected fraction and
Z the evidence under the prior restricted to the accepted points.
"""

import math

import numpy as np

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.model.model import Model
from knotsky_hpc.results.result import PriorRejection

_BATCH_SIZE, _MIN_DRAW_COUNT, _MAX_DRAW_COUNT = 4096, 16_384, 2**22
# The resulting error of ln Z, relative to sampler.target_error. It adds 0.5% to that error in quadrature.
_ERROR_FRACTION = 0.1


def estimate_prior_rejection(model: Model, target_error: float, rng: np.random.Generator) -> PriorRejection | None:
    """Estimate the rejected fraction f by Monte Carlo, or return None if no draw is rejected.

    With n draws, the error of ln(1 - f) is sqrt(f / (n (1 - f))). Draws are added until that is a tenth of
    `target_error`, up to 2^22 of them.
    """
    if not model.spectrum.is_user_defined:
        return None
    draw_count = rejected_count = 0
    max_variance = (_ERROR_FRACTION * target_error) ** 2
    while draw_count < _MAX_DRAW_COUNT:
        values = model.parameters.transform_unit_points(rng.random((_BATCH_SIZE, len(model.parameters.free_names))))
        draw_count += _BATCH_SIZE
        rejected_count += int(model.layout.is_rejected(values).sum())
        accepted_count = draw_count - rejected_count
        if draw_count >= _MIN_DRAW_COUNT and rejected_count <= max_variance * draw_count * accepted_count:
            break
    if rejected_count == draw_count:
        raise KnotskyError(f"The spectrum rejects all {draw_count:,} points drawn from the prior. Narrow the priors.")
    if not rejected_count:
        return None
    fraction = rejected_count / draw_count
    fraction_err = math.sqrt(fraction * (1 - fraction) / draw_count)
    return PriorRejection(share=fraction, share_err=fraction_err, draw_count=draw_count)
