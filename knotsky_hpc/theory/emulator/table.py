"""The arrays of a trained emulator, and their file, table.h5."""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import h5py
import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.errors import KnotskyError, check_format_version
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.foundations.storage.formats import from_stored_fields, get_stored_fields, stored_as, stored_class
from knotsky_hpc.theory.boltzmann.solver import FIXED_CLASS_SETTINGS
from knotsky_hpc.theory.emulator.matter_transfer import MatterTransfer
from knotsky_hpc.theory.emulator.series import ChebyshevSeries
from knotsky_hpc.theory.emulator.specification import EmulatorSpecification

FORMAT_VERSION = 1
SHIPPED_EMULATOR_PATH = Path(__file__).with_name("table.h5")


@stored_class("Block")
@dataclass(frozen=True)
class EmulatorBlock:
    """One spectrum at `nodes` in l, as a function of the series' variables x and of d = P / P_powerlaw - 1.

    With d at the emulator's k nodes, the spectrum is

        exp(envelope_basis @ envelope(x)) * (outputs @ (factors(x)[factor_indices] * (inputs @ [d, 1])))

    The first factor, the *envelope*, is the spectrum of the power law (for te, a smooth sqrt(tt ee)). The second, the
    *response*, is a sum of rank-one terms: `inputs` has the shape (term_count, k_node_count + 1), and `outputs`
    (node_count, term_count). The terms that `halofit` marks make up the non-linear correction.
    """

    nodes: Annotated[Array, stored_as("nodes")]
    envelope: Annotated[ChebyshevSeries, stored_as("envelope")]
    envelope_basis: Annotated[Array, stored_as("envelope_basis")]
    factors: Annotated[ChebyshevSeries, stored_as("factors")]
    factor_indices: Annotated[Indices, stored_as("factor_of")]
    inputs: Annotated[Array, stored_as("inputs")]
    outputs: Annotated[Array, stored_as("outputs")]
    halofit: Annotated[Mask, stored_as("halofit")]

    @property
    def is_constant_term(self) -> Mask:
        """Which terms do not depend on d, of shape (term_count,)."""
        return np.asarray(self.inputs[:, -1] != 0)


@dataclass(frozen=True)
class EmulatorTable:
    """A trained emulator.

    Attributes
    ----------
    specification, class_version
        What it was trained for, and with.
    k_nodes
        ln(k D), where D is the distance to recombination.
    k_node_scales
        The value of d = P / P_powerlaw - 1 at each k node that changes some spectrum by order one.
    scales
        The background quantities that `layout.ScaleOutput` lists.
    blocks
        The CMB spectra, by block name.
    matter_nodes, matter
        k r_drag, and there ln(P_matter / P), with the linear P_matter today in Mpc^3.
    """

    specification: Annotated[EmulatorSpecification, stored_as("recipe")]
    class_version: Annotated[str, stored_as("class_version")]
    k_nodes: Annotated[Array, stored_as("hats")]
    k_node_scales: Annotated[Array, stored_as("hat_sizes")]
    scales: Annotated[ChebyshevSeries, stored_as("scales")]
    blocks: Annotated[Mapping[str, EmulatorBlock], stored_as("blocks")]
    matter_nodes: Annotated[Array, stored_as("matter_nodes")]
    matter: Annotated[ChebyshevSeries, stored_as("matter")]

    @cached_property
    def transfer(self) -> MatterTransfer:
        """The interpolant of `matter`."""
        return MatterTransfer.from_series(self.specification, self.scales, self.matter_nodes, self.matter)

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the specification and the arrays, in hexadecimal."""
        digest = hashlib.sha256(json.dumps(self.specification.to_description()).encode())
        for name, array in sorted(_iterate_arrays(self)):
            digest.update(name.encode() + np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()


def compute_deviation_factor(k_nodes: Array, k_node_scales: Array, resolution_factor: int) -> Array:
    """Return S, of shape (k_node_count, k_node_count), such that S S^T is the covariance of a typical d.

    That d = P / P_powerlaw - 1 is an Ornstein-Uhlenbeck process in ln k, with the standard deviations `k_node_scales`
    and the correlation length 1 / `resolution_factor`. Low-rank approximations minimise their error under it.
    """
    correlation = np.exp(-resolution_factor * np.abs(k_nodes[:, None] - k_nodes))
    return np.asarray(k_node_scales[:, None] * np.linalg.cholesky(correlation))


def save_emulator(emulator: EmulatorTable, path: Path) -> None:
    """Write `emulator` to an HDF5 file, atomically."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", locking=False) as file:
        file.attrs.update(
            format_version=FORMAT_VERSION,
            recipe=json.dumps(emulator.specification.to_description()),
            class_version=emulator.class_version,
            class_settings=json.dumps(FIXED_CLASS_SETTINGS),
            sha256=emulator.checksum,
        )
        for name, array in _iterate_arrays(emulator):
            file[name] = array
    with write_atomically(path) as temporary:
        temporary.write_bytes(buffer.getbuffer())


def load_emulator(path: Path = SHIPPED_EMULATOR_PATH) -> EmulatorTable:
    """Read an emulator, by default the shipped one. Raise KnotskyError if the file is missing or damaged."""
    hint = "`knotsky table build` makes one."
    try:
        with h5py.File(path, locking=False) as file:
            check_format_version(path, file.attrs["format_version"], FORMAT_VERSION)
            emulator, expected_checksum = _read_emulator(file), file.attrs["sha256"]
    except (OSError, KeyError, ValueError, TypeError) as error:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else f"it is damaged ({error})"
        raise KnotskyError(f"Cannot read the emulator {path}: {cause}. {hint}") from None
    if emulator.checksum != expected_checksum:
        raise KnotskyError(f"The emulator {path} is damaged: its checksum is wrong. {hint}")
    return emulator


def _iterate_arrays(value: object, path: str = "") -> Iterator[tuple[str, Array]]:
    """Yield each array inside `value`, with its HDF5 path."""
    if isinstance(value, np.ndarray):
        yield path, value
    elif isinstance(value, Mapping):
        for name, child in value.items():
            yield from _iterate_arrays(child, f"{path}/{name}")
    elif isinstance(value, EmulatorTable | EmulatorBlock | ChebyshevSeries):
        yield from _iterate_arrays(get_stored_fields(value), path)


def _read_emulator(file: h5py.File) -> EmulatorTable:
    def read_node(node: h5py.Group | h5py.Dataset) -> Any:
        return node[()] if isinstance(node, h5py.Dataset) else read_group(ChebyshevSeries, node)

    def read_group[T](cls: type[T], group: h5py.Group) -> T:
        return from_stored_fields(cls, {key: read_node(node) for key, node in group.items()})

    values = {key: read_node(node) for key, node in file.items() if key != "blocks"}
    values["blocks"] = {name: read_group(EmulatorBlock, group) for name, group in file["blocks"].items()}
    values["recipe"] = EmulatorSpecification.from_description(json.loads(file.attrs["recipe"]))
    values["class_version"] = file.attrs["class_version"]
    return from_stored_fields(EmulatorTable, values)
