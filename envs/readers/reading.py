"""What a user can say about a table that it does not say itself."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from shiftlab.core.validators import AnyCase, OneOrMore
from shiftlab.envs.units import Unit

Role = Literal["frame", "time", "agent", "x", "y", "scene", "width", "height"]
Name = Annotated[int, Field(ge=1)] | str
"""A column's number from 1, or its name."""
Values = Annotated[tuple[str | bool, ...], OneOrMore, Field(min_length=1)]
Filter = Values | dict[Literal["not"], Values]
Box = Annotated[
    Literal["corner", "centre"],
    BeforeValidator(lambda value: "centre" if value == "center" else value),
    AnyCase,
]
HOW_TO_SET = "in the sweep file, or on the command line as in"


class Reading(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    columns: dict[Annotated[Role, AnyCase], Name | tuple[Name, ...] | None] = {}
    """The column of each role, or null for none. An agent or a scene may take several."""
    where: dict[str, Filter] = {}
    """Only rows with one of these values in each of these columns are read, or with `not` none."""
    rate: float | None = Field(None, gt=0, le=1e12)
    """How many of its frame numbers, or units of its time, make a second."""
    unit: Unit | None = None
    """The unit of its positions."""
    scale: float | None = Field(None, gt=0, le=1e12)
    """A factor that takes its positions to the unit of the run, such as metres per pixel."""
    box: Box | None = None
    """Which point of a box with a width and a height x and y are."""
    dayfirst: bool | None = None
    """Whether 01/02/2020 is in February."""
    untracked: Annotated[tuple[str, ...], OneOrMore] | None = None
    """The ids that stand for no agent. By default -1, unless its rows form a track."""
    join: bool | None = None
    """Whether several files are parts of one recording."""

    @field_validator("columns")
    @classmethod
    def _only_keys_have_several(cls, columns: dict[Role, Any]) -> dict[Role, Any]:
        for role, names in columns.items():
            if isinstance(names, tuple) and role not in ("agent", "scene"):
                raise ValueError(f"{role} is one column. Only agent and scene may have several")
        return columns

    def over(self, usual: Reading) -> Reading:
        """Fill in what this leaves open, but for the rate, unit and scale."""
        merged: dict[str, Any] = {
            key: getattr(usual, key)
            for key in ("box", "dayfirst", "untracked", "join")
            if getattr(self, key) is None
        }
        merged |= {"columns": usual.columns | self.columns, "where": usual.where | self.where}
        return self.model_copy(update=merged)

    def names(self) -> list[str]:
        """Return the columns that it gives a role."""
        return [str(name) for names in self.columns.values() for name in listed(names)]


def listed(names: Name | tuple[Name, ...] | None) -> tuple[Name, ...]:
    return names if isinstance(names, tuple) else () if names is None else (names,)
