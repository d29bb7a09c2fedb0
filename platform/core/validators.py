"""Pydantic validators that accept any letter case, and a single value in place of a list."""

from pydantic import BeforeValidator

AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
