"""Validation of settings, with errors that name the key and the cause."""

from dataclasses import MISSING, fields
from functools import cache
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic_core import ErrorDetails

from shiftlab.core.errors import ShiftlabError, brief, unknown
from shiftlab.models.settings import Range, Settings

_UNION_TAGS = ("int", "float", "str", "bool", "constrained-int", "[key]")


def check[Model: BaseModel](model: type[Model], values: dict[str, Any], section: str = "") -> Model:
    """Validate values against a pydantic model. Errors name their keys under `section`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        by_key: dict[str, str] = {}
        for detail in error.errors():
            names = [str(part) for part in detail["loc"] if part not in _UNION_TAGS]
            by_key.setdefault(".".join(filter(None, [section, *names])), _describe(model, detail))
        raise ShiftlabError("\n".join(f"{key}: {cause}" for key, cause in by_key.items())) from None


def check_settings[Dataclass: Settings | Range](
    kind: type[Dataclass], values: dict[str, Any], section: str = ""
) -> Dataclass:
    """Like `check`, for a `Settings` or `Range` dataclass."""
    given = kind.with_preset(values) if issubclass(kind, Settings) else values
    try:
        return kind(**dict(check(_schema(kind), given, section)))  # type: ignore[arg-type]
    except ValueError as error:
        raise ShiftlabError(f"{section}: {error} (got {brief(values)})") from None


@cache
def _schema(kind: type) -> type[BaseModel]:
    """Return a pydantic model with the fields and bounds of a dataclass."""
    types = get_type_hints(kind, include_extras=True)
    definitions: dict[str, Any] = {
        each.name: (
            types[each.name],
            Field(... if each.default is MISSING else each.default, **each.metadata),
        )
        for each in fields(kind)
    }
    config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=())
    return create_model(kind.__name__, __config__=config, **definitions)


def _describe(model: type[BaseModel], detail: ErrorDetails) -> str:
    match detail["type"]:
        case "extra_forbidden":
            inner: Any = model
            for name in detail["loc"][:-1]:
                if get_origin(inner) is dict:
                    inner = get_args(inner)[1]
                else:
                    inner = inner.model_fields[str(name)].annotation
                    inner = get_args(inner)[0] if NoneType in get_args(inner) else inner
            return unknown("key", detail["loc"][-1], inner.model_fields)
        case "missing":
            return "is missing"
        case "model_type" | "dict_type":
            cause = "should hold keys with values"
        case _:
            cause = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"{cause} (got {brief(detail['input'])})"
