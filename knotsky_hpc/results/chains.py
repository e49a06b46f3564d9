"""Chains as text, with the stem `chain`: the posterior for GetDist, and the nested run for anesthetic."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Periodic, Prior
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.results.labels import get_latex_label
from knotsky_hpc.results.samples import Samples


def write_posterior_chain(samples: Samples, priors: Mapping[str, Prior], directory: Path) -> None:
    """Write chain.txt, .paramnames, .ranges and .properties.ini in GetDist's format. A * marks a derived name."""
    stars = [""] * (len(samples.names) - samples.derived) + ["*"] * samples.derived
    for suffix, lines in {
        "paramnames": [
            f"{name}{star} {get_latex_label(name)}" for name, star in zip(samples.names, stars, strict=True)
        ],
        "ranges": [f"{name} {_format_range(priors[name])}" for name in samples.names if name in priors],
        "properties.ini": ["sampler=nested"],
    }.items():
        with write_atomically(directory / f"chain.{suffix}") as temporary:
            temporary.write_text("\n".join(lines) + "\n", encoding="utf-8")
    points = samples.posterior
    _write_columns(
        directory / "chain.txt", [points.weights * len(points.weights), -points.ln_l, points.values], "%.10g"
    )


def _format_range(prior: Prior) -> str:
    """Format a prior's bounds for GetDist, which reads N as no bound and smooths a periodic parameter across them."""
    bounds = " ".join(repr(bound) if math.isfinite(bound) else "N" for bound in (prior.low, prior.high))
    return f"{bounds} periodic" if isinstance(prior, Periodic) else bounds


def write_nested_chain(samples: Samples, directory: Path) -> None:
    """Write chain_dead-birth.txt in PolyChord's format: the parameters, ln L, and the ln L at birth."""
    dead = samples.nested
    columns = [dead.values, dead.ln_l, dead.birth]
    # anesthetic pairs births with deaths by equality, so those need every digit.
    _write_columns(directory / "chain_dead-birth.txt", columns, ["%.10g"] * len(samples.names) + ["%.17g"] * 2)


def _write_columns(path: Path, columns: list[Array], formats: str | list[str]) -> None:
    with write_atomically(path) as temporary:
        np.savetxt(temporary, np.column_stack(columns), fmt=formats)
