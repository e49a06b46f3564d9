"""The figures of runs on maps."""

import healpy as hp
import numpy as np

from knotsky_hpc.report.figures import maps
from knotsky_hpc.report.figures.selection import FigureSelection
from knotsky_hpc.report.loading import load_report_input
from knotsky_hpc.results.footprint import FOOTPRINT_FILE
from knotsky_hpc.results.samples import BandpowerFit, Samples
from knotsky_hpc.sky.masks import make_hemisphere_mask, rasterise_mask


def test_each_map_has_its_mask_and_residuals_relative_to_the_first(write_run, tmp_path):
    ell = np.array([40.0, 60, 80])
    for name, longitude, power in (("a", 90, 1000.0), ("b", 270, 1100.0)):
        write_run(name, "LS_0", -10.0, samples=True, data={"map.master": name})
        np.save(
            tmp_path / name / FOOTPRINT_FILE,
            rasterise_mask(make_hemisphere_mask(16, hp.ang2vec(longitude, 0, lonlat=True)) * 1.0),
        )
        samples, level = Samples.load(tmp_path / name), np.full(3, power)
        samples.fits.clear()
        samples.fits["map.master tt"] = BandpowerFit(ell, level, level / 10, level)
        samples.save_to_directory(tmp_path / name)
    select_runs = FigureSelection.from_report_input(load_report_input(tmp_path))

    (masks,), (bandpowers,) = maps.plot_masks(select_runs), maps.plot_bandpowers(select_runs)
    left_halves = [axes.collections[0].get_array()[:, :180].mean() for axes in masks.figure.axes]
    np.testing.assert_allclose(left_halves, [1, 0], atol=0.05)
    departures = [container[0].get_ydata() for container in bandpowers.figure.axes[1].containers]
    np.testing.assert_allclose(np.array(departures, float), [[0] * 3, [10] * 3], atol=1e-9)
