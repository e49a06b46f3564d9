"""The catalogue of named data sets and maps. Settings are validated against it, so it imports no NumPy.

To add a data set, write a reader in `datasets.readers`, and add an entry to `CATALOGUE` that names it.
"""

from knotsky_hpc.datasets.entries import CatalogueEntry, ClikDataSet, DataSet, FileDataSet, MapEntry
from knotsky_hpc.datasets.overlap import SATELLITE_SKY, ObservableRanges
from knotsky_hpc.datasets.readers.clik import checksums
from knotsky_hpc.foundations.errors import KnotskyError, suggest_name

COSMOMC_SKIES = {"acbar": "acbar", "cbi": "cbi", "vsa": "vsa", "b03_": "boomerang", "spectrum_spt": SATELLITE_SKY}
"""The sky of a user's CosmoMC file, by the lower-case prefix of its name."""

_PLANCK_2018_URLS = (
    "https://pla.esac.esa.int/pla-sl/data-action?COSMOLOGY.COSMOLOGY_OID=151902",
    "https://portal.nersc.gov/cfs/lsst/zuntz/planck/COM_Likelihood_Data-baseline_R3.00.tar.gz",
)
_PLANCK_MAP_URL = "https://pla.esac.esa.int/pla/aio/product-action?MAP.MAP_ID="
_GITHUB = "https://raw.githubusercontent.com"
_PLANCK_2015_URL = (
    f"{_GITHUB}/cosmosis-developers/cosmosis-standard-library/4308731e835c654d1328e7121b335f3067099ba5/"
    "likelihood/planck2015/data/"
)
_COSMOMC_2008_URL = f"{_GITHUB}/cmbant/CosmoMC/91ea4d936ad08332876113384852166f0dbe0269/data/"
_COSMOMC_2006_URL = f"{_GITHUB}/cmbant/CosmoMC/65e46a5e6d3a073b1c6ecb90e5367f629b589731/data/"
_PR4_URL = f"{_GITHUB}/carronj/planck_PR4_lensing/d0e89baf8f32bec9aab25a4486d31b20ff59f51f/planckpr4lensing/data_pr4/"
# Planck's maps as degraded by Herold et al. (arXiv:2509.03720).
_DEGRADED_MAP_URL = f"{_GITHUB}/LauraHerold/CMBanom/aaf8137427d54ce4c77e59734391aca491a4a8db/data/"
_KOSMULATOR_URL = f"{_GITHUB}/renierht/Kosmulator/69819b32ec988b68146b5ab9115c9d5e0c2faba0/Observations/"
_ACT_DR6_URL = (
    f"{_GITHUB}/inaciovasquez2020/dfm-mkc-cosmology/2bf1d9d90f5209fc180b912a067ad4f4a06f195c/data/act_dr6_cmbonly/"
)
_ACT_LENSING_URL = (
    f"{_GITHUB}/qujia7/spt_act_likelihood/8dae7419bef0012b3e1fc239d4d1069571e74825/act_dr6_spt_lenslike/data/"
)
_SPT3G_D1_URL = f"{_GITHUB}/SouthPoleTelescope/spt_candl_data/efe35b7bfd815a115d5123e210a6849a4175bc81/spt_candl_data/"

_PR4_STEM = "pp_consext8_npipe_smicaed_TiPi_jTP_pre30T_kfilt_rdn0cov_PS1"
_PLIK_TTTEEE = {"tt": (30, 2508), "te": (30, 1996), "ee": (30, 1996)}


def _create_cosmomc_entry(
    file_name: str,
    sky: str,
    ranges: ObservableRanges,
    default_cuts: ObservableRanges,
    checksum: str,
    url: str = _COSMOMC_2008_URL,
) -> FileDataSet:
    """Return the entry of a CosmoMC file, whose nuisance parameters take `sky` as their suffix."""
    return FileDataSet(
        file_name=file_name,
        reader="knotsky_hpc.datasets.readers.cosmomc.reader:read_cosmomc",
        reader_arguments={"tag": sky},
        ranges=ranges,
        sky=sky,
        default_cuts=default_cuts,
        checksum=checksum,
        url=url,
    )


def _create_act_lensing_entry(variant: str, ell_range: tuple[int, int]) -> FileDataSet:
    """Return the entry of one variant of ACT DR6 lensing. All variants have the same files."""
    return FileDataSet(
        file_name="actplanck_baseline_corrections_v1.2.npz",
        reader="knotsky_hpc.datasets.readers.act:read_act_lensing",
        reader_arguments={"variant": variant},
        ranges={"pp": ell_range},
        checksum="3b1973f868379bc9",
        url=f"{_KOSMULATOR_URL}act_dr6_lenslike/",
        subdirectory_urls={"v1.2": _ACT_LENSING_URL},
    )


CATALOGUE: dict[str, CatalogueEntry] = {
    "planck2018.lite_TT": ClikDataSet(
        directory_name="plik_lite_v22_TT.clik",
        reader="knotsky_hpc.datasets.readers.clik.planck:read_plik_lite",
        ranges={"tt": (30, 2508)},
        checksums=checksums.LITE_TT,
        archive_urls=_PLANCK_2018_URLS,
    ),
    "planck2018.lite_TTTEEE": ClikDataSet(
        directory_name="plik_lite_v22_TTTEEE.clik",
        reader="knotsky_hpc.datasets.readers.clik.planck:read_plik_lite",
        ranges=_PLIK_TTTEEE,
        checksums=checksums.LITE_TTTEEE,
        archive_urls=_PLANCK_2018_URLS,
    ),
    "planck2018.lowl_TT": ClikDataSet(
        directory_name="commander_dx12_v3_2_29.clik",
        reader="knotsky_hpc.datasets.readers.clik.planck:read_commander",
        ranges={"tt": (2, 29)},
        checksums=checksums.COMMANDER,
        archive_urls=_PLANCK_2018_URLS,
    ),
    "planck2018.lowl_EE": ClikDataSet(
        directory_name="simall_100x143_offlike5_EE_Aplanck_B.clik",
        reader="knotsky_hpc.datasets.readers.clik.planck:read_simall",
        ranges={"ee": (2, 29)},
        checksums=checksums.SIMALL,
        archive_urls=_PLANCK_2018_URLS,
    ),
    "planck2018.lensing": ClikDataSet(
        directory_name="smicadx12_Dec5_ftl_mv2_ndclpp_p_teb_consext8.clik_lensing",
        reader="knotsky_hpc.datasets.readers.clik.planck:read_lensing",
        ranges={"pp": (8, 400)},
        checksums=checksums.LENSING,
        archive_urls=_PLANCK_2018_URLS,
    ),
    "planck2015.lite_TT": ClikDataSet(
        directory_name="plik_lite_v18_TT.clik",
        reader="knotsky_hpc.datasets.readers.clik.planck:read_plik_lite",
        ranges={"tt": (30, 2508)},
        checksums=checksums.LITE_2015,
        url=_PLANCK_2015_URL,
    ),
    "planck2015.lite_TTTEEE": ClikDataSet(
        directory_name="plik_lite_v18_TT.clik",
        reader="knotsky_hpc.datasets.readers.clik.planck:read_polarised_plik_lite",
        ranges=_PLIK_TTTEEE,
        checksums=checksums.LITE_2015,
        url=_PLANCK_2015_URL,
    ),
    "planck_pr4.lensing": FileDataSet(
        file_name=f"{_PR4_STEM}.dataset",
        reader="knotsky_hpc.datasets.readers.cosmomc.reader:read_cosmomc",
        ranges={"pp": (8, 400)},
        checksum="2e6b56bcbfc30438",
        url=_PR4_URL,
    ),
    "planck_pr4.lensing_alone": FileDataSet(
        file_name=f"{_PR4_STEM}_CMBmarged.dataset",
        reader="knotsky_hpc.datasets.readers.cosmomc.reader:read_cosmomc",
        ranges={"pp": (8, 400)},
        embedded_ranges={"tt": (30, 2508), "te": (30, 1996), "ee": (30, 1996)},
        checksum="fc3b57d41098f822",
        url=_PR4_URL,
    ),
    "spt_sz.TT": FileDataSet(
        file_name="Spectrum_spt2500deg2_lps12.newdat",
        reader="knotsky_hpc.datasets.readers.spt:read_spt_sz",
        ranges={"tt": (650, 2999)},
        checksum="ed37bdc72988a99a",
        url=f"{_GITHUB}/brinckmann/montepython_public/5b365b093982099b926a0c0c169697c9dc6cbbc4/data/",
    ),
    "spt3g2018.TTTEEE": FileDataSet(
        file_name="spt3g_2018_ttteee_bdp_lite.txt",
        reader="knotsky_hpc.datasets.readers.spt:read_spt3g_2018",
        ranges={"tt": (750, 2999), "te": (300, 2999), "ee": (300, 2999)},
        tau_prior=(0.054, 0.0074),
        checksum="2dc165517f3a4d51",
        url=f"{_GITHUB}/Lbalkenhol/candl_data/cb3378db8aaa2eecfc0c9a1ed3792ab1075d682b/candl_data/SPT3G_2018_TTTEEE_v0/",
    ),
    "spt3g_d1.TTTEEE": FileDataSet(
        file_name="SPT3G_D1_TnE_lite_bdp.txt",
        reader="knotsky_hpc.datasets.readers.spt:read_spt3g_d1",
        ranges={"tt": (400, 2999), "te": (400, 3999), "ee": (400, 3999)},
        tau_prior=(0.051, 0.006),
        is_tau_prior_preferred=True,
        shared_parameters={"T_cal_lens": "T_cal_spt3g", "E_cal_lens": "E_cal_spt3g"},
        checksum="be29e495730e01a4",
        url=f"{_SPT3G_D1_URL}SPT3G_D1_TnE_v0/lite/",
    ),
    "spt3g_d1.lensing": FileDataSet(
        file_name="SPT3G_D1_KK_GMV_bdp.txt",
        reader="knotsky_hpc.datasets.readers.spt_lensing:read_spt3g_d1_lensing",
        ranges={"pp": (30, 2999)},
        checksum="45de2f0758bfb4fb",
        url=f"{_SPT3G_D1_URL}SPT3G_D1_KK_v0/GMV/",
    ),
    "act_dr6.TTTEEE": FileDataSet(
        file_name="dr6_data_cmbonly.fits",
        reader="knotsky_hpc.datasets.readers.act:read_act_dr6",
        ranges=dict.fromkeys(("tt", "te", "ee"), (576, 6325)),
        tau_prior=(0.0566, 0.0058),
        shared_parameters={"A_planck": "A_act"},
        checksum="3ea5e4a7a091d4e7",
        url=_ACT_DR6_URL,
    ),
    "act_dr6.lensing": _create_act_lensing_entry("act", (40, 763)),
    "act_planck.lensing": _create_act_lensing_entry("act_planck", (8, 763)),
    "act_planck_spt.lensing": _create_act_lensing_entry("act_planck_spt", (8, 3073)),
    "planck_sroll2.lowl_EE": FileDataSet(
        file_name="sroll2_prob_table.txt",
        reader="knotsky_hpc.datasets.readers.sroll2:read_sroll2",
        ranges={"ee": (2, 29)},
        checksum="fc0004e3cd39ff06",
        url=_KOSMULATOR_URL,
    ),
    "wmap5.TT": FileDataSet(
        file_name="wmap_tt_spectrum_5yr_v3p1.txt",
        reader="knotsky_hpc.datasets.readers.wmap:read_wmap_tt",
        option_names=("point_sources",),
        ranges={"tt": (2, 1000)},
        # From WMAP's own five-year polarisation (Dunkley et al., arXiv:0803.0586).
        tau_prior=(0.087, 0.017),
        checksum="3f34124c3acb4ab1",
        url=f"{_GITHUB}/luizabash/WMAP-TT-EDA/47bf42a0e2b6b5df5c8dcf5fd79ed042630a3118/",
    ),
    # The default cuts are those of Verde & Peiris (2008).
    "acbar2004.TT": _create_cosmomc_entry(
        "ACBAR_lge800_.dataset", "acbar", {"tt": (990, 1920)}, {}, "35c0dc068ede4ff0"
    ),
    "acbar2008.TT": _create_cosmomc_entry(
        "acbar2007.newdat", "acbar", {"tt": (100, 3000)}, {"tt": (550, 2100)}, "f56367e4b71af769"
    ),
    "cbi2004.TT": _create_cosmomc_entry(
        "CBI2.0_2_to_14.newdat", "cbi", {"tt": (300, 1960)}, {"tt": (600, 1560)}, "0dfdc3f8ec63eab4", _COSMOMC_2006_URL
    ),
    "vsa2004.TT": _create_cosmomc_entry(
        "VSAF.dataset", "vsa", {"tt": (160, 1410)}, {"tt": (850, 1410)}, "bba08b5f9d8965d0"
    ),
    "boomerang2003.TT": _create_cosmomc_entry(
        "B03_NA_21July05.newdat", "boomerang", {"tt": (75, 1401)}, {"tt": (900, 1401)}, "8a207a09ad9b9faf"
    ),
    "sdss.main": _create_cosmomc_entry("sdss.dataset", "sdss", {"pk": (0.015, 0.21)}, {}, "53bbec30094b5c1f"),
    "sdss.lrg": _create_cosmomc_entry(
        "sdss_lrgDR4.dataset", "lrg", {"pk": (0.011, 0.21)}, {"pk": (0.011, 0.1)}, "8afd55c60de66798"
    ),
    "2dfgrs.final": _create_cosmomc_entry("2df_2005.dataset", "2df", {"pk": (0.022, 0.15)}, {}, "7b08725d7ae5d0b7"),
    "planck2018.smica_2048": MapEntry(file_name="COM_CMB_IQU-smica_2048_R3.00_full.fits", url_prefix=_PLANCK_MAP_URL),
    "planck2018.common_mask_2048": MapEntry(
        file_name="COM_Mask_CMB-common-Mask-Int_2048_R3.00.fits", url_prefix=_PLANCK_MAP_URL
    ),
    "planck2018.common_mask_128": MapEntry(
        file_name="com_mask_cutoff_0.9_nside_128.fits",
        url_prefix=f"{_DEGRADED_MAP_URL}masks/",
        sha256="027ea598135c77784000f37885c36800d1255aa7e2b5a5780514907ff05ca5ee",
    ),
    **{
        f"planck2018.{method}_128": MapEntry(
            file_name=f"map_{method}_nside_128.fits", url_prefix=f"{_DEGRADED_MAP_URL}real/", sha256=sha256
        )
        for method, sha256 in {
            "smica": "1fda86de628c43820e999ad1564960cb5350c972c7f820b4132d6c6d149a8272",
            "commander": "2f88c2d385e3c96a8ead4d98254e8b92ad4f460c58810697ad61132f2ff0020b",
            "nilc": "63f3b41ea5a0e934d2d425ccb7c51b12539e4fb147e75e18a92e18e003bee352",
            "sevem": "c395a7fcf955560a62d7b8404eb3ff19e868d6c03c0ad83dbf99571951e12ab9",
        }.items()
    },
}

DEFAULT_DOWNLOADS = tuple(f"planck2018.{name}" for name in ("lite_TT", "lite_TTTEEE", "lowl_TT", "lowl_EE", "lensing"))
"""The data sets that `knotsky data fetch` and `knotsky data verify` take by default."""


def get_entry(name: str) -> CatalogueEntry:
    """Return the data set or map called `name`, or raise `KnotskyError` with the closest name."""
    if name not in CATALOGUE:
        raise KnotskyError(f'no data set "{name}". {suggest_name(name, tuple(CATALOGUE))}')
    return CATALOGUE[name]


def get_data_sets() -> dict[str, DataSet]:
    """Return, by name, the entries that give a likelihood: all but the maps."""
    return {name: entry for name, entry in CATALOGUE.items() if isinstance(entry, DataSet)}


def get_data_set(name: str) -> DataSet:
    """Return the data set called `name`, or raise `KnotskyError` with the closest name."""
    if name not in (data_sets := get_data_sets()):
        raise KnotskyError(f'no likelihood "{name}". {suggest_name(name, tuple(data_sets))}')
    return data_sets[name]
