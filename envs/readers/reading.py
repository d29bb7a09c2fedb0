"""The user's options for reading a table."""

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
    """Options that override or complete what is detected from a table."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    columns: dict[Annotated[Role, AnyCase], Name | tuple[Name, ...] | None] = {}
    """The column of each role, or null for none. `agent` and `scene` may have several."""
    where: dict[str, Filter] = {}
    """Read only the rows with one of these values in each column. `not` inverts a filter."""
    rate: float | None = Field(None, gt=0, le=1e12)
    """Frame numbers, or units of the time column, per second."""
    unit: Unit | None = None
    """The unit of the positions."""
    scale: float | None = Field(None, gt=0, le=1e12)
    """A factor that converts the positions to the unit of the run, such as metres per pixel."""
    box: Box | None = None
    """Whether x and y are the corner or the centre of a bounding box."""
    dayfirst: bool | None = None
    """Whether 01/02/2020 is in February."""
    untracked: Annotated[tuple[str, ...], OneOrMore] | None = None
    """Ids that mark untracked detections. By default -1, unless its rows form a track."""
    join: bool | None = None
    """Whether several files are parts of one recording."""

    @field_validator("columns")
    @classmethod
    def _check_single_columns(cls, columns: dict[Role, Any]) -> dict[Role, Any]:
        for role, names in columns.items():
            if isinstance(names, tuple) and role not in ("agent", "scene"):
                raise ValueError(f"{role} is one column. Only agent and scene may have several")
        return columns

    def over(self, defaults: Reading) -> Reading:
        """Fill in the unset options from `defaults`, except for the rate, unit and scale."""
        unset = (k for k in ("box", "dayfirst", "untracked", "join") if getattr(self, k) is None)
        merged: dict[str, Any] = {key: getattr(defaults, key) for key in unset}
        columns, where = defaults.columns | self.columns, defaults.where | self.where
        return self.model_copy(update=merged | {"columns": columns, "where": where})

    def names(self) -> list[str]:
        """Return the names of the columns that are assigned a role."""
        return [str(name) for names in self.columns.values() for name in listed(names)]


def listed(names: Name | tuple[Name, ...] | None) -> tuple[Name, ...]:
    return names if isinstance(names, tuple) else () if names is None else (names,)
