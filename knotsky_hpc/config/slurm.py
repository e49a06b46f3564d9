"""[slurm]: the resources that each job requests. No key changes a result."""

import re
import shlex
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from knotsky_hpc.config.section import SettingsSection


def _validate_text(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("this must be text that is not empty")
    return text


def _split_arguments(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


NonEmptyText = Annotated[str, AfterValidator(_validate_text)]
ArgumentList = Annotated[list[NonEmptyText], BeforeValidator(_split_arguments)]
"""A list of arguments, or one string that is split as a shell would split it."""

_RESERVED_OPTIONS = (
    "array",
    "dependency",
    "output",
    "error",
    "job-name",
    "signal",
    "chdir",
    "wrap",
    "open-mode",
    "ntasks",
    "nodes",
)
_RESERVED_SHORT_OPTIONS = ("-a", "-d", "-o", "-e", "-J", "-D", "-n", "-N")


class SlurmSettings(SettingsSection):
    """The keys of [slurm], which docs/clusters.md describes."""

    partition: NonEmptyText | None = None
    account: NonEmptyText | None = None
    time: str | None = None
    memory: str | None = None
    nodes: int = Field(default=1, ge=1)
    ranks: int = Field(default=1, ge=1)
    launcher: ArgumentList = Field(default_factory=list)
    throttle: int = Field(default=100, ge=1)
    requeues: int = Field(default=20, ge=0)
    setup: list[str] = Field(default_factory=list)
    options: ArgumentList = Field(default_factory=list)
    container: NonEmptyText | None = None
    container_options: ArgumentList = Field(default_factory=list)

    @field_validator("time", mode="before")
    @classmethod
    def _parse_time(cls, value: Any) -> str:
        """Accept Slurm's time formats. TOML parses an unquoted 04:00:00 as a time, which prints the same."""
        if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text := str(value).strip()):
            raise ValueError(f'give minutes, "hours:minutes:seconds" or "days-hours", not {value!r}')
        return text

    @field_validator("memory", mode="before")
    @classmethod
    def _parse_memory(cls, value: Any) -> str:
        if not (size := re.fullmatch(r"(\d+) ?([KMGT])I?B?", str(value).strip().upper())):
            raise ValueError(f'give a whole number and its unit, such as "4G" or "500M", not {value!r}')
        return size[1] + size[2]

    @field_validator("setup", mode="before")
    @classmethod
    def _split_lines(cls, value: Any) -> Any:
        return value.splitlines() if isinstance(value, str) else value

    @field_validator("options")
    @classmethod
    def _reject_reserved_options(cls, options: list[str]) -> list[str]:
        for option in options:
            if not option.startswith("-"):
                raise ValueError(f'"{option}" is not an option. Join a value to its option, as in "--qos=short".')
            if option.partition("=")[0].removeprefix("--") in _RESERVED_OPTIONS or option.startswith(
                _RESERVED_SHORT_OPTIONS
            ):
                raise ValueError(f'Knotsky sets "{option}" itself')
        return options

    @model_validator(mode="after")
    def _check_rank_count(self) -> Self:
        if self.ranks < self.nodes:
            raise ValueError(f"ranks counts those of all nodes, so {self.nodes} nodes need at least {self.nodes}")
        return self


class SlurmDocument(SettingsSection):
    """A document with only [slurm], so that error messages name the full key."""

    slurm: SlurmSettings
