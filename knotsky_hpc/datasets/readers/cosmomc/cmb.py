"""Read CMB bandpowers in CosmoMC's .newdat format and in its original .dataset format."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from knotsky_hpc.datasets.readers.cosmomc.parameter_file import ParameterFile
from knotsky_hpc.datasets.readers.text_files import (
    MAX_BAND_COUNT,
    ChecksummedReader,
    parse_numbers,
    stack_padded,
    validate_covariance,
    wrap_parse_errors,
)
from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.corrections import BandpowerCorrections
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers, Term, compute_standard_deviations, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers

_NEWDAT_SPECTRA = ("tt", "ee", "bb", "eb", "te", "tb")
"""The order of the bands in a .newdat file."""
_WINDOW_SPECTRA = ("tt", "te", "ee", "bb")
"""The order of the columns in a window file."""
_T_CMB = 2.725e6
"""In uK, as in CosmoMC."""
_UNIT_BEAM_VARIANCE = 1.526e-8
"""The variance, in square radians, of a Gaussian beam with a FWHM of 1 arcmin."""

# A .newdat band has seven columns: number, value, two errors, offset, lmin and lmax. A log-normal flag and a beam error
# follow if the corresponding mode is _PER_BAND.
_NEWDAT_COLUMN_COUNT = 7
_VALUE, _OFFSET, _EDGES, _LOGNORMAL_FLAG, _BEAM_ERROR = 1, 4, slice(5, 7), 7, -1
_ALL_BANDS, _PER_BAND = 1, 2


@dataclass(frozen=True, eq=False)
class CosmoMCBandpowers:
    """The contents of either format. `BandpowerCorrections` gives the formula of the likelihood.

    Attributes
    ----------
    is_lognormal, offsets
        Shape (band_count,): whether each band is offset log-normal, and its offset in uK^2.
    calibration, beam
        Fractional errors in power: one for the calibration, and one for each band for the beam.
    """

    path: Path
    bandpowers: Bandpowers
    covariance: Array
    windows: Windows
    is_lognormal: Mask
    offsets: Array
    calibration: float
    beam: Array

    def build_likelihood(
        self, extra_terms: Sequence[Term] = (), nuisance: Mapping[str, Prior] | None = None
    ) -> GaussianBandpowers:
        """Return the likelihood of the binned CMB plus `extra_terms`, whose parameters have the priors `nuisance`."""
        scales = np.where(self.is_lognormal, self.bandpowers.value + self.offsets, 0)
        if (is_invalid := self.is_lognormal & (scales <= 0)).any():
            raise KnotskyError(
                f"{self.path}: the band at l = {self.bandpowers.ell[is_invalid][0]:.0f} is log-normal, but its value "
                "plus its offset is not positive."
            )
        gains = np.array([np.full(len(scales), self.calibration), self.beam])
        corrections = BandpowerCorrections(self.offsets.copy(), scales, gains) if scales.any() or gains.any() else None
        terms = [Term(self.windows), *extra_terms]
        return gaussian(self.bandpowers, self.covariance, terms, nuisance or {}, corrections=corrections)


def read_newdat(path: Path, files: ChecksummedReader) -> CosmoMCBandpowers:
    """Read the selected bands of a .newdat file, and their windows from the subdirectory "windows" next to it."""
    lines = _LineReader.from_text(path, files.read_text(path))
    is_dimensionless = lines.skip_keyword("FISHER_T_CMB")
    window_prefix = lines.read_line("the prefix of the window files")
    counts = lines.read_numbers(len(_NEWDAT_SPECTRA), "the six band counts").astype(int)
    if counts.min() < 0 or not 0 < counts.sum() <= MAX_BAND_COUNT:
        raise KnotskyError(f"{path}: the band counts are {counts.tolist()}; expected 1 to {MAX_BAND_COUNT} bands.")
    has_selection = lines.skip_keyword("BAND_SELECTION")
    ranges = [lines.read_numbers(2, "a first and a last band") if has_selection else (1, count) for count in counts]
    has_calibration, calibration, calibration_error = lines.read_numbers(3, "a flag, the calibration and its error")
    beam_mode, fwhm, fwhm_error = lines.read_numbers(3, "a flag, the beam and its error")
    (lognormal_mode,) = lines.read_numbers(1, "the type of likelihood")

    column_count = _NEWDAT_COLUMN_COUNT + (lognormal_mode == _PER_BAND) + (beam_mode == _PER_BAND)
    all_spectra, all_rows, is_selected = [], [], []
    for name, count, (first, last) in zip(_NEWDAT_SPECTRA, counts, ranges, strict=True):
        if first and not (first <= last <= count or count == 0):
            raise KnotskyError(f"{path}: BAND_SELECTION has {name.upper()} bands {first:g} to {last:g}, of {count}.")
        if count:
            lines.read_line(f"the heading {name.upper()}")
        for band in range(1, count + 1):
            all_rows.append(lines.read_numbers(column_count, f"{name.upper()} band {band}"))
            all_spectra.append(name)
            is_selected.append(0 < first <= band <= last)
        for _ in range(count):
            lines.read_line(f"the correlations of {name.upper()}")
    full_covariance = lines.read_multiline_numbers(len(all_rows) ** 2, "the covariance").reshape(len(all_rows), -1)
    if not any(is_selected):
        raise KnotskyError(f"{path}: BAND_SELECTION selects no bands.")

    indices, rows = np.flatnonzero(is_selected), np.array(all_rows)[is_selected]
    covariance = validate_covariance(full_covariance[np.ix_(indices, indices)], path) * calibration**4
    covariance *= _T_CMB**4 if is_dimensionless else 1
    spectra, edges = tuple(all_spectra[index] for index in indices), rows[:, _EDGES]
    window_paths = [path.parent / "windows" / f"{window_prefix}{index + 1}" for index in indices]
    weights = _read_window_files(window_paths, files, is_polarised=set(spectra) != {"tt"})
    weights *= _compute_window_factor(weights)
    centres, values = edges.mean(axis=1), calibration**2 * rows[:, _VALUE]
    gaussian_beam_error = np.abs(np.expm1(-2 * centres * (centres + 1) * _UNIT_BEAM_VARIANCE * fwhm * fwhm_error))
    if lognormal_mode == _PER_BAND:
        is_lognormal = rows[:, _LOGNORMAL_FLAG] != 0
    else:
        is_lognormal = np.full(len(rows), lognormal_mode == _ALL_BANDS)
    return CosmoMCBandpowers(
        path=path,
        bandpowers=Bandpowers(spectra, centres, values, compute_standard_deviations(covariance), edges),
        covariance=covariance,
        windows=_build_windows(weights),
        is_lognormal=is_lognormal,
        offsets=calibration**2 * rows[:, _OFFSET],
        calibration=calibration_error * bool(has_calibration),
        beam=rows[:, _BEAM_ERROR] if beam_mode == _PER_BAND else gaussian_beam_error * bool(beam_mode),
    )


def read_dataset(parameters: ParameterFile, files: ChecksummedReader) -> CosmoMCBandpowers:
    """Read the selected bands of a .dataset file with the key num_points, and the files that it names."""
    band_count, first_band = (
        parameters.get_count("num_points", maximum=MAX_BAND_COUNT),
        parameters.get_count("first_band", 1),
    )
    total_count = parameters.get_count("file_points", band_count, MAX_BAND_COUNT)
    selection = slice(first_band - 1, first_band - 1 + band_count)
    if selection.stop > total_count:
        raise KnotskyError(
            f"{parameters.path}: first_band and num_points select bands {first_band} to {selection.stop}, but "
            f"file_points is {total_count}."
        )
    has_beam = parameters.get_flag("beam_uncertainty")
    rows = _read_band_rows(parameters, files, selection, 3 + has_beam)
    values, mean_errors = rows[:, 0], rows[:, 1:3].mean(axis=1)
    weights = _read_dataset_windows(parameters, files, selection)

    is_lognormal = "xfactors" in parameters
    offsets = _read_offsets(parameters.get_path("xfactors"), files, selection) if is_lognormal else np.zeros(band_count)
    if "n_inv" in parameters:
        inverse_path = parameters.get_path("n_inv")
        inverse = validate_covariance(files.read_matrix(inverse_path, total_count, total_count), inverse_path)
        # For log-normal bands, the file holds the inverse covariance of ln(value + offset).
        scales = values + offsets if is_lognormal else np.ones(band_count)
        covariance = np.linalg.inv(inverse)[selection, selection] * np.outer(scales, scales)
    else:
        covariance = np.asarray(validate_covariance(np.diag(mean_errors**2), parameters.path))

    # The format does not state a band's spectrum or centre, so both come from its dominant window.
    dominant_columns = np.abs(weights.sum(axis=2)).argmax(axis=1)
    dominant_weights = weights[np.arange(band_count), dominant_columns]
    spectra = tuple(_WINDOW_SPECTRA[column] for column in dominant_columns)
    centres = dominant_weights @ np.maximum(np.arange(weights.shape[-1]), 1) / dominant_weights.sum(axis=1)
    return CosmoMCBandpowers(
        path=parameters.path,
        bandpowers=Bandpowers(spectra, centres, values, compute_standard_deviations(covariance)),
        covariance=covariance,
        windows=_build_windows(weights),
        is_lognormal=np.full(band_count, is_lognormal),
        offsets=offsets,
        calibration=parameters.get_number("calib_uncertainty"),
        beam=rows[:, 3] / values if has_beam else np.zeros(band_count),
    )


def _read_dataset_windows(parameters: ParameterFile, files: ChecksummedReader, selection: slice) -> Array:
    """Return weights on D_l, of shape (band_count, 4, lmax + 1), from any of the format's window conventions."""
    directory, prefix = parameters.get_path("window_dir"), parameters.get_string("name")
    paths = [directory / f"{prefix}{index + 1}" for index in range(selection.start, selection.stop)]
    weights = _read_window_files(paths, files, is_polarised=parameters.get_flag("has_pol"))
    ell = np.maximum(np.arange(weights.shape[-1]), 1)
    weights *= _compute_window_factor(weights) / (ell if parameters.get_flag("windows_are_bare") else 1)
    if not parameters.get_flag("windows_are_bandpowers", True):
        weights *= 2 * np.pi / (ell + 0.5)
    elif not parameters.get_flag("windows_are_normalized"):
        if parameters.get_flag("has_pol"):
            raise KnotskyError(
                f"{parameters.path}: polarised windows must be normalised, with windows_are_normalized = T."
            )
        weights /= weights.sum(axis=(1, 2), keepdims=True)
    return weights


def _read_band_rows(parameters: ParameterFile, files: ChecksummedReader, selection: slice, column_count: int) -> Array:
    """Return a row for each selected band: the value, its lower and upper errors, and optionally its beam error."""
    if "bandpowers" in parameters:
        path = parameters.get_path("bandpowers")
        if len(rows := files.read_rows(path, column_count)) < selection.stop:
            raise KnotskyError(f"{path}: found {len(rows)} bands; expected {selection.stop}.")
        return rows[selection]
    inline_rows = []
    for key in (f"data{index + 1}" for index in range(selection.start, selection.stop)):
        with wrap_parse_errors(parameters.path, key):
            inline_rows.append(_parse_leading_numbers(parameters.get_string(key), column_count))
    return np.array(inline_rows)


def _read_offsets(path: Path, files: ChecksummedReader, selection: slice) -> Array:
    if len(offsets := files.read_rows(path).ravel()) < selection.stop:
        raise KnotskyError(f"{path}: found {len(offsets)} offsets; expected {selection.stop}.")
    return offsets[selection]


def _read_window_files(paths: Sequence[Path], files: ChecksummedReader, is_polarised: bool) -> Array:
    """Return the unconverted weights on `_WINDOW_SPECTRA`, of shape (band_count, 4, lmax + 1). BB is optional."""
    windows = []
    for path in paths:
        weights = files.read_window(path, 3 if is_polarised else 1)[: len(_WINDOW_SPECTRA) if is_polarised else 1]
        if not weights.any():
            raise KnotskyError(f"{path}: the window is zero at every l.")
        windows.append(np.pad(weights, ((0, len(_WINDOW_SPECTRA) - len(weights)), (0, 0))))
    return stack_padded(windows)


def _compute_window_factor(weights: Array) -> Array:
    """Return the factor from a file's W_l / l to weights on D_l. A band is sum_l W_l (l + 1/2) C_l / (2 pi)."""
    ell = np.arange(weights.shape[-1])
    return (ell + 0.5) / (ell + 1)


def _build_windows(weights: Array) -> Windows:
    by_spectrum = zip(_WINDOW_SPECTRA, weights.swapaxes(0, 1), strict=True)
    return Windows({name: rows for name, rows in by_spectrum if rows.any()})


def _parse_leading_numbers(line: str, count: int) -> Array:
    """Parse `count` numbers and ignore the rest of the line, as Fortran's list-directed input does."""
    if len(values := parse_numbers(" ".join(line.replace(",", " ").split()[:count]))) < count:
        raise ValueError(f"found {len(values)} numbers; expected {count}")
    return values


@dataclass
class _LineReader:
    """A cursor over the non-blank lines of a file. Each `description` names the expected content, for errors."""

    path: Path
    numbered_lines: list[tuple[int, str]]
    position: int = 0

    @classmethod
    def from_text(cls, path: Path, text: str) -> _LineReader:
        return cls(path, [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()])

    def read_line(self, description: str) -> str:
        if self.position == len(self.numbered_lines):
            raise KnotskyError(f"{self.path}: unexpected end of file while reading {description}.")
        self.position += 1
        return self.numbered_lines[self.position - 1][1]

    def skip_keyword(self, keyword: str) -> bool:
        """Consume the next line if it is `keyword`, and return whether it was."""
        if not (is_present := self.read_line("the header").upper() == keyword):
            self.position -= 1
        return is_present

    def read_numbers(self, count: int, description: str) -> Array:
        line = self.read_line(description)
        with self._wrap_line_errors(description):
            return _parse_leading_numbers(line, count)

    def read_multiline_numbers(self, count: int, description: str) -> Array:
        chunks: list[Array] = []
        while (read_count := sum(map(len, chunks))) < count:
            line = self.read_line(description)
            with self._wrap_line_errors(description):
                chunks.append(parse_numbers(line)[: count - read_count])
        return np.concatenate(chunks)

    def _wrap_line_errors(self, description: str) -> AbstractContextManager[None]:
        line_number, _ = self.numbered_lines[self.position - 1]
        return wrap_parse_errors(self.path, f"line {line_number} ({description})")
