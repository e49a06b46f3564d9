"""Build a Gaussian likelihood from a user's bandpower, covariance and window files."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from knotsky_hpc.datasets.readers.bandpowers.columns import (
    SPECTRA,
    BandpowerColumns,
    find_columns,
    is_bandpower_heading,
)
from knotsky_hpc.datasets.readers.bandpowers.covariance import check_error_magnitudes, read_covariance
from knotsky_hpc.datasets.readers.bandpowers.windows import build_top_hat_windows, compute_window_supports, read_windows
from knotsky_hpc.datasets.readers.text_files import MAX_BAND_COUNT, MAX_FILE_ELL, ChecksummedReader
from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.multipoles import compute_dl_factor
from knotsky_hpc.foundations.parsing.tables import TextTable, parse_table
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.approximate_spectra import compute_approximate_spectrum
from knotsky_hpc.likelihoods.corrections import BandpowerCorrections
from knotsky_hpc.likelihoods.cuts import find_bands_in_ranges
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers, Term, compute_standard_deviations, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers

UNIT_IN_MICROKELVIN_SQUARED = {"uK^2": 1.0, "mK^2": 1e6, "K^2": 1e12, "dimensionless": 2.7255e6**2}
_MAX_MAGNITUDE_RATIO = 100.0
"""Bandpowers that differ from the observed CMB by more than this factor have other units than the stated ones."""
_MAX_NORMALISATION_ERROR = 0.3
_MAX_ERROR_ASYMMETRY = 0.01

type RangeSelector = Callable[[Iterable[str]], Mapping[str, tuple[float, float]]]
"""From the spectra in a file, the range of l that the cuts keep for each spectrum that they keep."""


@dataclass(frozen=True)
class BandpowerFileReader:
    """The settings of a "bandpowers" entry of the analysis file, with its paths resolved."""

    path: Path
    quantity: str
    units: str
    spectrum: Sequence[str] = ()
    counts: Sequence[int] | None = None
    columns: Sequence[str] | None = None
    covariance: Path | None = None
    windows: Sequence[Path] = ()
    windows_from: int | None = None
    windows_act_on: str | None = None
    calibration: float = 0.0

    def build_likelihood(
        self, files: ChecksummedReader, select_ranges: RangeSelector, max_ell: int
    ) -> GaussianBandpowers:
        """Read the files, and rescale each band to a weighted mean of D_l in uK^2, which leaves chi^2 unchanged.

        Parameters
        ----------
        files
            Reads the files and accumulates their checksum.
        select_ranges
            The cuts that the caller applies to the result. The bands that they remove may lie above `max_ell`, and
            may have asymmetric errors.
        max_ell
            The highest l that the theory provides.

        Returns
        -------
        The likelihood of every row of the file.
        """
        table = parse_table(self.path, files.read_text(self.path), is_bandpower_heading, MAX_BAND_COUNT)
        columns = find_columns(table, self.columns, self.quantity, self.units)
        indices = {role: index for role, index in columns.indices.items() if role != "spectrum"}
        values = dict(zip(indices, table.parse_numbers(list(indices.values())).T, strict=True))
        spectra = self._get_spectra(table, columns)
        edges = self._get_edges(table, values, spectra)

        if edges is not None and not self.windows:
            is_kept = _select_bands(spectra, edges, select_ranges)
            self._check_max_ell(table, edges[:, 1] * is_kept, max_ell)
            weights = build_top_hat_windows(edges)
        else:
            weights = read_windows(self.windows, files, table.row_count, self.windows_from)
        centres = np.abs(weights) @ np.arange(weights.shape[1], dtype=float) / np.abs(weights).sum(axis=1)
        ell = values.get("l", centres)
        if self.windows:
            is_kept = _select_bands(spectra, np.column_stack([ell, ell]) if edges is None else edges, select_ranges)
            supports = compute_window_supports(weights)
            self._check_max_ell(table, supports[:, 1] * is_kept, max_ell)
            self._check_windows(table, weights, supports, np.add.outer(ell, [-1, 1]) if edges is None else edges)

        errors = self._get_errors(table, values, is_kept)
        if self.covariance is not None:
            covariance = read_covariance(self.covariance, files, table.row_count, errors)
        elif errors is not None:
            self._check_independent(table, spectra, weights, edges)
            covariance = np.diag(errors**2)
        else:
            raise KnotskyError(f'{self.path} has no column "error" or "variance", and `covariance` is not set.')

        windows, dl_factors = self._convert_windows(weights, spectra, centres)
        del weights
        scales = dl_factors * np.where(spectra == "pp", 1, UNIT_IN_MICROKELVIN_SQUARED[self.units])
        covariance *= np.outer(scales, scales)
        bands = Bandpowers(
            tuple(spectra.tolist()), ell, scales * values["value"], compute_standard_deviations(covariance), edges
        )
        self._check_magnitudes(bands, windows, has_error_column=errors is not None)
        gains = np.outer([self.calibration, 0], spectra != "pp")
        corrections = BandpowerCorrections(0 * scales, 0 * scales, gains) if gains.any() else None
        return gaussian(bands, covariance, [Term(windows)], {}, corrections=corrections)

    def _locate_row(self, table: TextTable, index: int | np.integer) -> str:
        return f"{self.path}, line {table.line_numbers[index]}"

    def _get_spectra(self, table: TextTable, columns: BandpowerColumns) -> Array:
        """Return the lower-case spectrum of each row, from its column, the settings or the headings."""
        stated = [name.lower() for name in self.spectrum]
        if "spectrum" in columns.indices:
            cells, expected = table.get_strings(columns.indices["spectrum"]), stated or SPECTRA
            for index, cell in enumerate(cells):
                if cell.lower() not in expected:
                    raise KnotskyError(
                        f"{self._locate_row(table, index)}: the spectrum is {cell[:20]!r}; expected "
                        f"{' or '.join(expected).upper()}."
                    )
            spectra = np.array([cell.lower() for cell in cells])
        elif not stated and columns.spectrum:
            spectra = np.repeat(columns.spectrum, table.row_count)
        elif not stated:
            raise KnotskyError(f'{self.path} has no column "spectrum". Set `spectrum`, as in spectrum = "TT".')
        elif len(counts := self.counts or [table.row_count]) != len(stated) or sum(counts) != table.row_count:
            raise KnotskyError(
                f"{self.path} has {table.row_count} bands. `counts` must give the row count of each spectrum, in order."
            )
        else:
            spectra = np.repeat(stated, counts)
        if columns.spectrum and (is_other := spectra != columns.spectrum).any():
            raise KnotskyError(
                f"{self.path}: its headings name the spectrum {columns.spectrum.upper()}, but `spectrum` is "
                f"{spectra[is_other][0].upper()}."
            )
        if (spectra == "pp").all() and self.units != "dimensionless":
            raise KnotskyError(f'{self.path}: the lensing potential has no units. Set units = "dimensionless".')
        return spectra

    def _get_edges(self, table: TextTable, values: Mapping[str, Array], spectra: Array) -> Array | None:
        """Return lmin and lmax, of shape (band_count, 2), or None if only the windows locate the bands."""
        if "lmin" in values and "lmax" in values:
            edges = np.column_stack([values["lmin"], values["lmax"]])
        elif self.windows:
            return None
        elif "l" not in values:
            raise KnotskyError(f"{self.path} does not locate its bands. Add columns lmin and lmax, or set `windows`.")
        elif all((np.diff(np.unique(values["l"][spectra == name])) == 1).all() for name in set(spectra)):
            edges = np.column_stack([values["l"]] * 2)
        else:
            raise KnotskyError(
                f"{self.path}: its values of l are not consecutive, so they are band centres, which do not determine "
                "the binning. Add columns lmin and lmax, or set `windows`. For a published spectrum, use its named "
                "data set (`knotsky data list`), which has the windows and the covariance."
            )
        is_invalid = edges[:, 0] > edges[:, 1]
        if not self.windows:
            is_invalid |= (edges % 1).any(axis=1) | (edges[:, 0] < 2) | (edges[:, 1] > MAX_FILE_ELL)
        if is_invalid.any():
            lmin, lmax = edges[is_invalid][0]
            raise KnotskyError(
                f"{self._locate_row(table, is_invalid.argmax())}: lmin = {lmin:g} and lmax = {lmax:g}; expected "
                f"integers with 2 <= lmin <= lmax <= {MAX_FILE_ELL}."
            )
        return edges

    def _get_errors(self, table: TextTable, values: Mapping[str, Array], is_kept: Mask) -> Array | None:
        """Return the standard deviation of each band, or None if the file has none."""
        if "error" in values:
            errors = values["error"]
        elif "variance" in values:
            errors = np.sign(values["variance"]) * np.sqrt(np.abs(values["variance"]))
        elif "lower_error" in values and "upper_error" in values:
            lower, upper = np.abs(values["lower_error"]), values["upper_error"]
            errors = (lower + upper) / 2
            if (is_asymmetric := is_kept & (np.abs(upper - lower) > _MAX_ERROR_ASYMMETRY * np.abs(errors))).any():
                first, last = np.flatnonzero(is_asymmetric)[[0, -1]]
                raise KnotskyError(
                    f"{self._locate_row(table, first)}: the errors -{lower[first]:g} +{upper[first]:g} are asymmetric, "
                    f"but this likelihood is Gaussian. Cut such bands with `lmin`; the last is on line "
                    f"{table.line_numbers[last]}."
                )
        else:
            return None
        if (is_invalid := ~((errors > 1e-150) & (errors < 1e150))).any():
            if self.covariance is not None:
                # A column of placeholders cannot confirm the covariance.
                return None
            raise KnotskyError(
                f"{self._locate_row(table, is_invalid.argmax())}: the error is {errors[is_invalid][0]:g}; expected a "
                "positive number from 1e-150 to 1e150."
            )
        return errors

    def _check_max_ell(self, table: TextTable, highest_ell: Array, max_ell: int) -> None:
        if highest_ell.max() > max_ell:
            raise KnotskyError(
                f"{self._locate_row(table, highest_ell.argmax())}: the band extends to l = {highest_ell.max():g}, and "
                f"the limit is {max_ell}. Set `lmax`."
            )

    def _check_windows(self, table: TextTable, weights: Array, supports: Array, edges: Array) -> None:
        """Check that each window is normalised, and overlaps the range of l in its band's row."""
        sums = weights.sum(axis=1)
        is_unnormalised = np.abs(sums - 1) > _MAX_NORMALISATION_ERROR
        if self.windows_act_on in (None, self.quantity) and is_unnormalised.any():
            raise KnotskyError(
                f"{self.windows[0]}: the window of band {is_unnormalised.argmax() + 1} sums to "
                f"{sums[is_unnormalised][0]:.3g}; expected about 1. Normalise the windows, or set `windows_act_on` if "
                "they convert between C_l and D_l."
            )
        if (is_displaced := (supports[:, 0] > edges[:, 1]) | (supports[:, 1] < edges[:, 0])).any():
            index = is_displaced.argmax()
            raise KnotskyError(
                f"{self._locate_row(table, index)}: the band is at l = {edges[index].mean():g}, but window {index + 1} "
                f"covers l = {supports[index, 0]} to {supports[index, 1]}. The windows must be in the order of the "
                "rows, with the correct first l."
            )

    def _check_independent(self, table: TextTable, spectra: Array, weights: Array, edges: Array | None) -> None:
        """Reject rows that measure the same multipoles, which a diagonal covariance would count twice."""
        pairs, first_indices = [], dict[tuple[str, bytes], int]()
        for index, (name, row) in enumerate(zip(spectra, weights, strict=True)):
            if (first := first_indices.setdefault((name, hashlib.sha256(row).digest()), index)) != index:
                pairs.append((first, index, "repeats"))
        if edges is not None and not self.windows:
            order = np.lexsort((edges[:, 1], edges[:, 0], spectra))
            lower, upper = order[:-1], order[1:]
            # Adjacent bands may share the multipole on their common edge.
            overlaps = (spectra[lower] == spectra[upper]) & (edges[upper, 0] < edges[lower, 1])
            pairs += [
                (first, second, "overlaps") for first, second in zip(lower[overlaps], upper[overlaps], strict=True)
            ]
        if pairs:
            first, second, relation = pairs[0]
            raise KnotskyError(
                f"{self._locate_row(table, second)}: the {spectra[second].upper()} band {relation} that of line "
                f"{table.line_numbers[first]}, so the same multipoles would count twice. Remove one row, or set "
                "`covariance` if they are separate measurements."
            )

    def _convert_windows(self, weights: Array, spectra: Array, centres: Array) -> tuple[Windows, Array]:
        """Return windows that act on D_l and yield D_l, and the factor (band_count,) from `quantity` to D_l."""
        ell = np.arange(weights.shape[1], dtype=float)
        by_spectrum, band_factors = {}, np.ones(len(spectra))
        for name in dict.fromkeys(spectra.tolist()):
            dl_factor, is_selected = compute_dl_factor(ell, name), spectra == name
            if self.quantity == "C_l":
                band_factors[is_selected] = dl_factor[np.rint(centres[is_selected]).astype(int)]
            divisor = np.maximum(dl_factor, 1e-9) if (self.windows_act_on or self.quantity) == "C_l" else 1.0
            by_spectrum[name] = weights / divisor
            by_spectrum[name] *= (band_factors * is_selected)[:, None]
        return Windows(by_spectrum), band_factors

    def _check_magnitudes(self, bands: Bandpowers, windows: Windows, has_error_column: bool) -> None:
        """Compare the bands with the observed CMB: wrong `units` or `quantity` change them by orders of magnitude."""
        ell = np.arange(windows.lmax + 1.0)
        expected = np.abs(windows({name: compute_approximate_spectrum(name, ell) for name in windows.weights}))
        magnitudes = np.abs(bands.value)
        if self.covariance is not None and not has_error_column:
            # Var(D_l) >= 2 D_l^2 / (2l + 1), for TE too.
            variances = sum(np.einsum("bl,bl,l->b", w, w, 2 / (2 * ell + 1)) for w in windows.weights.values())
            norms = sum(np.abs(weights).sum(axis=1) for weights in windows.weights.values())
            cosmic_errors = magnitudes * np.sqrt(variances) / norms
            check_error_magnitudes(self.covariance, bands.error, cosmic_errors, np.maximum(magnitudes, expected))
        lower, upper = magnitudes - 3 * bands.error, magnitudes + 3 * bands.error
        if np.mean((lower > _MAX_MAGNITUDE_RATIO * expected) | (upper < expected / _MAX_MAGNITUDE_RATIO)) > 0.5:
            raise KnotskyError(
                f"{self.path}: as {self.quantity} in {self.units}, the bands are {np.median(upper / expected):.0e} "
                "times those of the CMB. Check `quantity` and `units`."
            )


def _select_bands(spectra: Array, edges: Array, select_ranges: RangeSelector) -> Mask:
    """Return whether each band lies entirely within the range that the cuts keep."""
    return find_bands_in_ranges(spectra, edges, select_ranges(dict.fromkeys(spectra.tolist())))
