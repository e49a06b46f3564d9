"""Comparison of the names that users write. Imports nothing heavy."""


def is_same_name(first: str, second: str) -> bool:
    """Return whether two names differ at most in letter case that carries no meaning.

    The initial of a density carries meaning: Omega_x is a fraction of the critical density, and omega_x = Omega_x h^2.
    """
    return first.lower() == second.lower() and (first[0] == second[0] if first.lower().startswith("omega_") else True)
