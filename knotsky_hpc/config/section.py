"""The base class of every table of the analysis file, and the translation of validation errors into messages."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from knotsky_hpc.config.document import to_toml_types
from knotsky_hpc.foundations.errors import KnotskyError, suggest_name
from knotsky_hpc.foundations.user_code import register_function


def normalise_case(name: str, known_names: Iterable[str]) -> str:
    """Return the known name that equals `name` apart from letter case and surrounding spaces, or else `name`."""
    return next((known for known in known_names if known.lower() == name.strip().lower()), name)


def normalise_keys(table: Mapping[str, Any], known_keys: Collection[str]) -> dict[str, Any]:
    """Return `table` with its keys in the letter case of `known_keys`. Raise `ValueError` if two then coincide."""
    normalised = {normalise_case(key, known_keys): value for key, value in table.items()}
    if len(normalised) < len(table):
        raise ValueError("a key appears twice, in different letter case")
    return normalised


def wrap_in_list(value: Any) -> Any:
    """Return a single value as a list of one, and a list or None unchanged."""
    return value if value is None or isinstance(value, list) else [value]


@contextmanager
def reraise_as_value_error(prefix: str = "") -> Iterator[None]:
    """Convert a `KnotskyError` inside a validator into a `ValueError`, to which pydantic adds the key's path."""
    try:
        yield
    except KnotskyError as error:
        raise ValueError(f"{prefix}{error}") from None


def add_source_checksum(table: dict[str, Any], key: str) -> dict[str, Any]:
    """Return `table` with the registered name and checksum of the user's function at `key`, unless it has both."""
    if table.get("checksum"):
        return table
    with reraise_as_value_error(f"{key}: "):
        name, checksum = register_function(table[key])
    return table | {key: name, "checksum": checksum}


class SettingsSection(BaseModel):
    """An immutable TOML table that rejects unknown keys. Keys and `Literal` values may be in any letter case."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)

    format_1_keys: ClassVar[str] = "name"
    """The keys that this class declared in format 1 of analysis.json, separated by spaces. Never extend it.

    Fingerprints, checksums and cache names hash a section's JSON. That always has these keys and those of the base
    classes. It has any other key only at a non-default value, so a new setting changes no stored hash.
    """

    @model_serializer(mode="wrap", when_used="json")
    def _omit_later_defaults(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        defaults = _get_later_defaults(type(self))
        omitted_keys = {key for key, default in defaults.items() if getattr(self, key) == default}
        return {key: value for key, value in serialize(self).items() if key not in omitted_keys}

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        table = normalise_keys(table, cls.model_fields)
        for key, value in table.items():
            if key not in cls.model_fields:
                raise ValueError(f'no key "{key}". {suggest_name(key, cls.model_fields)}')
            if isinstance(value, str):
                choices = [choice for choice in get_args(cls.model_fields[key].annotation) if isinstance(choice, str)]
                table[key] = normalise_case(value, choices)
        return table


@cache
def _get_later_defaults(section: type[SettingsSection]) -> dict[str, Any]:
    """Return the default of each optional key that is newer than format 1."""
    format_1_keys = {key for base in section.__mro__ for key in vars(base).get("format_1_keys", "").split()}
    if missing_keys := format_1_keys - {"name", *section.model_fields}:
        raise TypeError(f"{section.__qualname__} has no field for its stored keys {sorted(missing_keys)}.")
    return {
        key: field.get_default(call_default_factory=True)
        for key, field in section.model_fields.items()
        if key not in format_1_keys and not field.is_required()
    }


def validate_document[M: BaseModel](
    schema: type[M], document: Mapping[str, Any], source: str, context: object = None
) -> M:
    """Return `document` as an instance of `schema`.

    Parameters
    ----------
    source
        The origin of the document, such as its file name, with which an error message starts.
    context
        The validation context that pydantic passes to validators.

    Raises
    ------
    KnotskyError
        With the path of the first invalid key, and the cause.
    """
    try:
        return schema.model_validate(to_toml_types(document), context=context)
    except ValidationError as errors:
        error = errors.errors()[0]
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in error["loc"]).lstrip(".")
        raise KnotskyError(": ".join(filter(None, (str(source), path, _describe_error(error))))) from None


def _describe_error(error: Mapping[str, Any]) -> str:
    """Rephrase one of pydantic's error records in the terms of TOML."""
    match error["type"]:
        case "value_error":
            return str(error["ctx"]["error"])
        case "missing":
            return "this is required"
        case "model_type" | "dict_type":
            return f"this must be a table, not {error['input']!r}"
        case _:
            return f"{error['msg'].replace('Input should', 'this must')}, not {error['input']!r}"
