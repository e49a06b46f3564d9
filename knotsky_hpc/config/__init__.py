"""The schema of the analysis file: its keys, defaults and constraints.

Each module holds the pydantic models of one TOML table, and `analysis` composes them. A field's name is its TOML key.
The schema imports no NumPy, so that commands that only read settings start quickly. To validate a user's document,
call `datasets.validation.validate_with_catalogue`, which also checks the names of its data sets.
"""

from knotsky_hpc.config.analysis import AnalysisSettings, SamplerSettings, TheorySettings, VerificationSettings
from knotsky_hpc.config.cross_validation import CrossValidationSettings
from knotsky_hpc.config.data import DataSettings, MockSettings
from knotsky_hpc.config.model import ModelSettings
from knotsky_hpc.config.multinest import MultiNestSettings
from knotsky_hpc.config.priors import NormalPriorSettings
from knotsky_hpc.config.section import validate_document
from knotsky_hpc.config.truth import TruthSettings

__all__ = [
    "AnalysisSettings",
    "CrossValidationSettings",
    "DataSettings",
    "MockSettings",
    "ModelSettings",
    "MultiNestSettings",
    "NormalPriorSettings",
    "SamplerSettings",
    "TheorySettings",
    "TruthSettings",
    "VerificationSettings",
    "validate_document",
]
