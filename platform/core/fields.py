"""Records of scenes, whose fields declare whether they have a row per agent or per scene.

The operations here follow the declarations, so a new field needs no other code. Arrays are NumPy
arrays or tensors, and an optional one may be None.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np


def by_agent(*, default: Any = MISSING, hashed: bool = True, timed: bool = False) -> Any:
    """Declare an array [A, ...]. The second axis of a `timed` one spans the past and the future."""
    return field(default=default, metadata={"kind": "agent", "hashed": hashed, "timed": timed})


def by_scene(*, default: Any = MISSING, hashed: bool = True) -> Any:
    """Declare a NumPy array [S, ...]."""
    return field(default=default, metadata={"kind": "scene", "hashed": hashed})


def nested() -> Any:
    """Declare another record of the same scenes."""
    return field(metadata={"kind": "nested"})


def shared(*, default: Any = MISSING) -> Any:
    """Declare a value that holds for all scenes."""
    return field(default=default, metadata={"kind": "shared"})


@dataclass_transform(frozen_default=True, field_specifiers=(by_agent, by_scene, nested, shared))
@dataclass(frozen=True, eq=False)
class Record:
    """A agents in S scenes, stored scene after scene. Every subclass is a frozen dataclass."""

    declared: ClassVar[Mapping[str, Mapping[str, Any]]]
    """Each field's declaration, by name."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)
        cls.declared = {each.name: each.metadata for each in fields(cls)}
        for name, declaration in cls.declared.items():
            if "kind" not in declaration:
                raise TypeError(f"{cls.__name__}.{name} needs by_agent, by_scene, nested or shared")

    def values_of(self, *kinds: str) -> dict[str, Any]:
        """Return the fields of these kinds that are not None, by name."""
        names = (name for name, each in self.declared.items() if each["kind"] in kinds)
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def take(self, agents: Any, scenes: Any) -> Self:
        """Index the fields by agent and by scene. Both indices must pick the same whole scenes."""
        values = {}
        for name, declaration in self.declared.items():
            value, kind = getattr(self, name), declaration["kind"]
            if kind == "nested":
                value = value.take(agents, scenes)
            elif kind != "shared" and value is not None:
                value = value[agents if kind == "agent" else scenes]
            values[name] = value
        return type(self)(**values)

    def clone(self) -> Self:
        """Return a copy that shares no array with this one."""
        values = self.values_of("agent", "scene", "nested").items()
        copies = {name: v.copy() if isinstance(v, np.ndarray) else v.clone() for name, v in values}
        return replace(self, **copies)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate records of NumPy arrays that have the same fields and shared values."""
        names = parts[0].values_of("agent", "scene")
        joined: dict[str, Any] = {n: np.concatenate([getattr(p, n) for p in parts]) for n in names}
        return replace(parts[0], **joined)

    def sha256(self, header: bytes) -> str:
        """Hash a header, and then the `hashed` NumPy arrays in the order of their declaration."""
        digest = hashlib.sha256(header)
        for name, array in self.values_of("agent", "scene").items():
            if self.declared[name]["hashed"]:
                digest.update(array.ravel().data)
        return digest.hexdigest()
