"""The backend that `theory.method` selects. No other module interprets that setting."""

from knotsky_hpc.theory.class_backend import ClassBackend
from knotsky_hpc.theory.emulator_backend import BUILD_HINT, EmulatorBackend
from knotsky_hpc.theory.interface import TheoryBackend
from knotsky_hpc.theory.reusing_backend import ReusingClassBackend

_BACKEND_CLASSES: dict[str, type[TheoryBackend]] = {"table": EmulatorBackend, "class": ReusingClassBackend}


def get_backend_class(method: str) -> type[TheoryBackend]:
    """Return the backend class of `method`, whose `is_exact` and `is_expensive` need no instance."""
    return _BACKEND_CLASSES[method]


def create_backend(method: str, reference: ClassBackend, hint: str = BUILD_HINT) -> TheoryBackend:
    """Return CLASS or the emulator, configured as `reference`. `hint` is the advice outside the emulator's range."""
    if get_backend_class(method) is ReusingClassBackend:
        return ReusingClassBackend.from_reference(reference)
    return EmulatorBackend(reference, hint)
