"""Pydantic validators that accept any letter case, and a single value in place of a list."""

from pydantic import BeforeValidator

AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def chosen_names(given: object, valid: tuple[str, ...]) -> tuple[str, ...]:
    """Check one name, a list of names or `all`, in any letter case."""
    listed = given if isinstance(given, list | tuple) else [given]
    names = [name.lower() if isinstance(name, str) else "" for name in listed]
    if names == ["all"]:
        return valid
    if not names or any(name not in valid for name in names):
        raise ValueError(f"should be one of {', '.join(valid)}, a list of them, or all")
    return tuple(dict.fromkeys(names))
