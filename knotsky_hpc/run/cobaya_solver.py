"""The slow component of Knotsky's theory in Cobaya, which holds the parameters that need a new CLASS solve."""

from collections.abc import Callable, Mapping
from typing import Any

from cobaya.theory import HelperTheory

COSMOLOGY_PRODUCT = "knotsky_cosmology"


class CosmologySolver(HelperTheory):  # type: ignore[misc]
    """A separate component for the cosmology, so that Cobaya puts the parameters of P(k) in a faster block.

    Parameters
    ----------
    name
        The component's name in Cobaya.
    parameter_names
        Those of Cobaya's parameters that it may take.
    solve_cosmology
        Computes and caches the transfer functions at their values.
    timing
        Whether Cobaya times the component.
    """

    speed = 0.3
    stop_at_error = True

    def __init__(
        self,
        name: str,
        parameter_names: list[str],
        solve_cosmology: Callable[[Mapping[str, float]], None],
        timing: bool,
    ) -> None:
        self._parameter_names, self._solve_cosmology = parameter_names, solve_cosmology
        super().__init__({}, name, timing=timing)

    def get_can_support_params(self) -> list[str]:
        """Return the names of all possible input parameters."""
        return self._parameter_names

    def get_can_provide(self) -> list[str]:
        """Return the name of the result that `Knotsky` requires: a mapping of this component's input parameters."""
        return [COSMOLOGY_PRODUCT]

    def calculate(self, state: dict[str, Any], _want_derived: bool = True, **inputs: float) -> None:
        """Solve the cosmology, and store `inputs` in `state`."""
        state[COSMOLOGY_PRODUCT] = inputs
        self._solve_cosmology(inputs)
