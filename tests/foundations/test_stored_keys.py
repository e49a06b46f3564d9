"""Stored keys are declared, and independent of Python's names and of settings that are added later."""

import importlib
import pkgutil
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from pydantic import BaseModel

import knotsky_hpc
from knotsky_hpc.config import MockSettings
from knotsky_hpc.config.section import SettingsSection
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.parallel import create_serial_pool
from knotsky_hpc.foundations.priors import Uniform
from knotsky_hpc.foundations.storage import serialisation
from knotsky_hpc.foundations.storage.formats import (
    STORED_CLASS_NAMES,
    JsonRecord,
    UndeclaredKeyError,
    from_record,
    get_stored_keys,
    stored_as,
    stored_class,
    to_record,
)
from knotsky_hpc.results.theory_version import TheoryVersion
from knotsky_hpc.run.resume import RunConditions, resume_or_restart
from knotsky_hpc.theory.emulator.table import load_emulator
from knotsky_hpc.theory.training.build import hash_specification

THEORY_VERSION = TheoryVersion.from_unrecorded(None, "power_law")


@stored_class("Tally")
@dataclass(frozen=True)
class OriginalCount:
    calls: Annotated[int, stored_as("calls")]


@stored_class("Tally")
@dataclass(frozen=True)
class RenamedCount:
    call_count: Annotated[int, stored_as("calls")]


@stored_class("Tally")
@dataclass(frozen=True)
class IncompatibleCount:
    total: Annotated[int, stored_as("total")]


@dataclass(frozen=True)
class UnnamedCount:
    calls: Annotated[int, stored_as("calls")]


@stored_class("Tally")
@dataclass(frozen=True)
class KeylessCount:
    calls: int


def find_package_subclasses(base):
    for subclass in base.__subclasses__():
        if subclass.__module__.startswith("knotsky_hpc."):
            yield subclass
        yield from find_package_subclasses(subclass)


def test_every_stored_class_declares_its_keys():
    for module in pkgutil.walk_packages(knotsky_hpc.__path__, "knotsky_hpc."):
        source = Path(module.module_finder.path, f"{module.name.rpartition('.')[2]}.py")
        if not module.ispkg and any(word in source.read_text() for word in ("stored", "BaseModel", "Section")):
            importlib.import_module(module.name)
    for model in find_package_subclasses(BaseModel):
        if issubclass(model, SettingsSection):
            assert set(model.format_1_keys.split()) <= {"name", *model.model_fields}
        else:
            assert issubclass(model, JsonRecord)
            get_stored_keys(model)
    names = {cls: name for cls, name in STORED_CLASS_NAMES.items() if cls.__module__.startswith("knotsky_hpc.")}
    assert len(set(names.values())) == len(names) > 20
    assert all(map(get_stored_keys, names))


@pytest.mark.parametrize("cls", [UnnamedCount, KeylessCount])
def test_undeclared_state_fails_before_any_checkpoint_is_written(cls):
    with pytest.raises(UndeclaredKeyError, match=cls.__name__):
        CheckpointedExecutor(create_serial_pool()).load_state("count", cls)
    with pytest.raises(UndeclaredKeyError, match=cls.__name__):
        CheckpointedExecutor(create_serial_pool()).map_tasks("counts", max, 0, [], cls)


def test_rename_changes_no_stored_byte():
    assert (
        serialisation.encode_state(RenamedCount(3))
        == serialisation.encode_state(OriginalCount(3))
        == b'["dataclass", "Tally", {"calls": 3}]\n'
    )
    assert serialisation.decode_state(serialisation.encode_state(OriginalCount(3)), RenamedCount) == RenamedCount(3)
    assert from_record(RenamedCount, to_record(OriginalCount(3))) == RenamedCount(3)


def test_new_setting_is_stored_only_at_a_non_default_value():
    class ExtendedMock(MockSettings):
        delensing: float = 0.0

    assert (
        ExtendedMock().model_dump_json()
        == ExtendedMock(delensing=0.0).model_dump_json()
        == MockSettings().model_dump_json()
    )
    assert ExtendedMock(delensing=0.5).model_dump(mode="json") == MockSettings().model_dump(mode="json") | {
        "delensing": 0.5
    }


def test_emulator_cache_name_matches_format_1(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/format_1/table.tar.xz") as archive:
        archive.extract("table.h5", tmp_path, filter="data")
    assert hash_specification(load_emulator(tmp_path / "table.h5").specification) == "65349e5e47d1d910"


@pytest.mark.parametrize(
    ("high", "sampler_revision", "state_class", "reason"),
    [
        (1.0, 1, OriginalCount, None),
        (np.nextafter(1, 2), 1, RenamedCount, None),
        (1.1, 1, OriginalCount, "the prior of h was"),
        (1.0, 2, OriginalCount, "the sampler's revision was 1"),
        (1.0, 1, IncompatibleCount, "does not fit"),
    ],
)
def test_checkpoint_is_resumed_only_under_its_conditions(tmp_path, caplog, high, sampler_revision, state_class, reason):
    def create_conditions(high, sampler_revision):
        priors = RunConditions.from_priors(THEORY_VERSION, {"h": Uniform(0, high)}).priors
        return RunConditions(theory_version=THEORY_VERSION, priors=priors, sampler_revision=sampler_revision)

    original, current = create_conditions(1.0, 1), create_conditions(high, sampler_revision)
    with CheckpointedExecutor.open_checkpoint(create_serial_pool(), tmp_path / "checkpoint", "run") as work:
        resume_or_restart(work, original, original, lambda: work.save_state("count", OriginalCount(3)))
    with CheckpointedExecutor.open_checkpoint(create_serial_pool(), tmp_path / "checkpoint", "run") as work:
        state = resume_or_restart(work, current, current, lambda: work.load_state("count", state_class))
    assert state == (None if reason else state_class(3))
    assert reason in caplog.text if reason else not caplog.text
