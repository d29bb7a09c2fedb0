"""What a user can say about a table that it does not say itself."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from shiftlab.envs.source import AnyCase, OneOrMore
from shiftlab.envs.units import Unit

Role = Literal["frame", "time", "agent", "x", "y", "scene"]
Values = Annotated[tuple[str | bool, ...], OneOrMore, Field(min_length=1)]
HOW_TO_SET = "in the sweep file, or on the command line as in"


class Reading(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    columns: dict[Annotated[Role, AnyCase], Annotated[int, Field(ge=1)] | str | None] = {}
    """The column of each role: its name, its number from 1, or null for none."""
    where: dict[str, Values] = {}
    """Only rows with one of these values in each of these columns are read."""
    rate: float | None = Field(None, gt=0, le=1e12)
    """How many of its frame numbers, or units of its time, make a second."""
    unit: Unit | None = None
    """The unit of its positions."""
    scale: float | None = Field(None, gt=0, le=1e12)
    """A factor that takes its positions to the unit of the run, such as metres per pixel."""
