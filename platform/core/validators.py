"""Pydantic validators that accept settings as people type them."""

from pydantic import BeforeValidator

AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
