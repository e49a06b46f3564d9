from knotsky_hpc.foundations.errors import suggest_name


def test_typo_suggests_closest_name_in_its_original_case():
    known = ["planck2018.lowl_EE", "planck2018.lite_TT"]
    assert suggest_name("PLANCK2018.lite_T", known) == 'Did you mean "planck2018.lite_TT"?'


def test_dissimilar_name_lists_all_valid_names():
    assert suggest_name("zzz", iter(["table", "class"])) == "Choose from: table, class."
