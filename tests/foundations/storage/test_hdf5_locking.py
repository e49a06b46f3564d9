import ast
from pathlib import Path

import knotsky_hpc


def test_every_hdf5_file_is_opened_without_file_locking():
    locking = [
        f"{path.name}:{node.lineno}"
        for path in Path(knotsky_hpc.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) == "h5py.File"
        and "locking=False" not in map(ast.unparse, node.keywords)
    ]
    assert locking == [], "Pass locking=False to h5py.File."
