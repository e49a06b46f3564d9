"""The checksum of each file in Planck's clik directories, by relative path.

A string is a prefix of `files.compute_digest`, and a float is the value of `files.compute_approximate_checksum`.
"""

_LITE_COMMON = {
    "_mdb": "44136fa355b3678a1146ad16f7e8649e",
    "clik/lkl_0/_external/blmax.dat": "99de72d679cc7412c06d988fb636adb3",
    "clik/lkl_0/_external/blmin.dat": "84f54df763f1dee65bffd6b2ba8097d9",
    "clik/lkl_0/_external/bweight.dat": "4b8788920d2604b8983bd2d0d188927d",
    "clik/lkl_0/_external/c_matrix_plik_v22.dat": "71e2bb4077b786b1b47fc4f34fd7a335",
    "clik/lkl_0/_external/cl_cmb_plik_v22.dat": "24d98753ecaa53b7bbc2476180771b08",
    "clik/lkl_0/_mdb": "6d6664e544c699cda918d0a5ee553f89",
}

LITE_TT = _LITE_COMMON | {
    "clik/_mdb": "8e62b51f7c02b767758bbafe8e3e3466",
    "clik/check_param": "be7ad8b6199bbebe8bdf3e81009d405d",
    "clik/lkl_0/has_cl": "78c19f52f7328f8e639debdb3ea64e97",
    "clik/lmax": "a16255434d47b473024179a593ac93bd",
}

LITE_TTTEEE = _LITE_COMMON | {
    "clik/_mdb": "6f1b30ba0d2738142635b4f23802e39d",
    "clik/check_param": "64f3a0d592b7f7027e5a9b8a58b808c7",
    "clik/lkl_0/has_cl": "032fc20b1bb817b5e0ea400904cdbc99",
    "clik/lmax": "7f8ce338af7beae45bac2bebfea1d8ba",
}

COMMANDER: dict[str, str | float] = {
    "_mdb": "44136fa355b3678a1146ad16f7e8649e",
    "clik/_mdb": "ec6a8847decd91642348ed970d6d740e",
    "clik/check_param": "fcf060197fec1671cd34b08c87ebfe44",
    # Taken from a third party's extract of these tables, which may be rounded differently from Planck's file.
    "clik/lkl_0/_external/sigma.fits": 2788210.2676756,
    "clik/lkl_0/_mdb": "b361d0fa9f8ec9e090606ad81fa22a85",
    "clik/lkl_0/has_cl": "78c19f52f7328f8e639debdb3ea64e97",
    "clik/lmax": "07d6d951373da08431c8ec8c7c1da74e",
}

SIMALL = {
    "_mdb": "44136fa355b3678a1146ad16f7e8649e",
    "clik/_mdb": "206c0200b9f0002b07ae85cf04e1bff0",
    "clik/check_param": "3d55b0b2b4e20f810fb6f9c2550efa98",
    "clik/lkl_0/_mdb": "d522d78529c55e78b5c1023cba32f4ca",
    "clik/lkl_0/has_cl": "6cc804e8246e4bd3b5698f0c84bc27b7",
    "clik/lkl_0/probEE": "c8699c1315958d52a39e7ee8169f78b2",
    "clik/lmax": "cd5fc5fbfa52919aeafbe7c4fff56ac0",
}

LENSING = {
    "_mdb": "44136fa355b3678a1146ad16f7e8649e",
    "clik_lensing/_mdb": "d86e7e770d6fc60bc8ddf35e2cc1cee7",
    "clik_lensing/bins": "84f94df6f120f25c6f3be7a3ab65fde1",
    "clik_lensing/cl_fid": "ce9210d797fa7157496003f98bdc21b0",
    "clik_lensing/cor0": "fa715e9493fdc72b279f1a9dc2dac9ff",
    "clik_lensing/cors": "9ca467488722eee7eba350e600369f6c",
    "clik_lensing/hascl": "032fc20b1bb817b5e0ea400904cdbc99",
    "clik_lensing/pp_hat": "b4ec4272f44362678a331355d198047c",
    "clik_lensing/siginv": "b52b9df10c1110962f48c7f75a8850a9",
}

LITE_2015 = {
    "_mdb": "44136fa355b3678a1146ad16f7e8649e",
    "clik/_mdb": "9e9e6a0d3cc21238124ca9ef976ed108",
    "clik/check_param": "d34fba86438ec0e45362facf2e8f820f",
    "clik/lkl_0/_external/blmax.dat": "99de72d679cc7412c06d988fb636adb3",
    "clik/lkl_0/_external/blmin.dat": "84f54df763f1dee65bffd6b2ba8097d9",
    "clik/lkl_0/_external/bweight.dat": "4b8788920d2604b8983bd2d0d188927d",
    "clik/lkl_0/_external/c_matrix_plik_v18.dat": "1e5296f655a65fceaeb6bc31cf053e9b",
    "clik/lkl_0/_external/cl_cmb_plik_v18.dat": "1acef5dd2ab90b609c59b99efae34e2b",
    "clik/lkl_0/_mdb": "062bf6cbf04f2722828870c260eef934",
    "clik/lkl_0/has_cl": "78c19f52f7328f8e639debdb3ea64e97",
    "clik/lmax": "a16255434d47b473024179a593ac93bd",
}
