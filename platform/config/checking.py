"""Validation whose errors name the key and the cause."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable
from difflib import get_close_matches
from types import NoneType
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shiftlab.errors import ShiftlabError

Model = TypeVar("Model", bound=BaseModel)
_ALTERNATIVES = ("int", "float", "str", "bool", "constrained-int", "[key]")
_brief = reprlib.Repr()
_brief.maxlevel = 2


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """Say that a name is unknown, with the nearest valid one and the others.

    >>> unknown("key", "trails", ["seed", "trials"])
    "unknown key 'trails'. Did you mean 'trials'? Valid: seed, trials"
    """
    valid = list(valid)
    text = name if isinstance(name, str) else _brief.repr(name)
    nearest = "".join(f" Did you mean {n!r}?" for n in get_close_matches(text.lower(), valid, 1))
    return f"unknown {what} {_brief.repr(name)}.{nearest} Valid: {', '.join(valid) or 'none'}"


def check(model: type[Model], values: dict[str, Any], section: str = "") -> Model:
    """Validate the values that stand under the dotted key `section`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        by_key: dict[str, str] = {}
        for detail in error.errors():
            names = [str(part) for part in detail["loc"] if part not in _ALTERNATIVES]
            by_key.setdefault(".".join(filter(None, [section, *names])), _cause(model, detail))
        raise ShiftlabError("\n".join(f"{key}: {cause}" for key, cause in by_key.items())) from None


def _cause(model: type[BaseModel], detail: ErrorDetails) -> str:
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
    return f"{cause} (got {_brief.repr(detail['input'])})"
