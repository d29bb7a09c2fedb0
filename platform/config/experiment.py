"""An experiment: a validated sweep file with its defaults filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from shiftlab.config.checking import check
from shiftlab.config.models import ModelPlan, builtin_kind, check_name
from shiftlab.config.paths import extract_tables, with_absolute_paths
from shiftlab.config.reading import find_sweep, override, read_yaml
from shiftlab.config.search import Search
from shiftlab.config.selection import names_under
from shiftlab.core.errors import ShiftlabError, unknown
from shiftlab.core.gpus import Device
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.sources.base import Source
from shiftlab.envs.sources.catalog import SOURCES, source_class
from shiftlab.envs.sources.files import Files
from shiftlab.metrics.scorer import Scorer
from shiftlab.models.catalog import MODELS

MAX_PARALLEL = 1000

Sweep = str | Path | Mapping[str, Any]


class SweepFile(BaseModel):
    """The keys of a sweep file. Sources and models validate their own sections."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    name: str = Field(min_length=1, max_length=60)
    data: dict[str, Any]
    models: dict[str, dict[str, Any] | None] = Field(min_length=1)
    baselines: list[str] = ["erm", "blind", "constant-velocity"]
    """Models that are added to every table."""
    training: dict[str, Any] = {}
    """Settings for every model that has them. A model's own entry takes precedence."""
    search: Search = Search()
    seeds: int = Field(3, ge=1, le=1000)
    """How many times each model is trained for the tables."""
    parallel: int | None = Field(None, ge=1, le=MAX_PARALLEL)
    """How many models train at a time. By default, as many as the resources allow."""
    workers: int = Field(1, ge=1, le=MAX_PARALLEL)
    """Processes that train each model together, each on a part of every batch."""
    device: Device = "auto"
    """Where models train. `auto` uses the GPUs that work, and the remaining cores."""


@dataclass(frozen=True)
class Experiment:
    """A sweep file with its data source and the plan for each model."""

    file: SweepFile
    source: Source
    models: dict[str, ModelPlan]

    @classmethod
    def load(cls, file: Sweep, overrides: Sequence[str] = (), search: bool = True) -> Experiment:
        """Load a sweep file, a shipped sweep by name, or a mapping, and apply the overrides.

        A file's paths are relative to its folder, and all others to the working directory.
        """
        if isinstance(file, Mapping):
            values = with_absolute_paths({"name": "sweep", **file}, Path.cwd())
        else:
            path = find_sweep(file)
            values = with_absolute_paths({"name": path.stem[:60], **read_yaml(path)}, path.parent)
        values = with_absolute_paths(override(values, overrides), Path.cwd())
        values, tables = extract_tables(values)
        experiment = cls.of(values, search)
        if isinstance(experiment.source, Files):
            experiment.source.add_in_memory_files(tables)
        return experiment

    @classmethod
    def of(cls, values: dict[str, Any], search: bool = True, stored: bool = False) -> Experiment:
        """Validate a sweep file's values. If they were `stored` in a run, no user code runs."""
        file = check(SweepFile, values)
        source = file.data.get("source")
        source = source.lower() if isinstance(source, str) else source
        if not isinstance(source, str) or source not in SOURCES:
            raise ShiftlabError(f"data.source: {unknown('source', source, SOURCES)}")
        entries, models = {}, {}
        for name, entry in file.models.items():
            plan = ModelPlan.of(name, entry or {}, file.training, file.search, stored)
            for variant in names_under(name, file.search.selection) if plan.trainable else [name]:
                if variant == name or variant not in file.models:
                    check_name(variant)
                    entries[variant], models[variant] = entry, replace(plan, name=variant)
        for name in file.baselines:
            builtin_kind(name, "baselines")
            if name not in models:
                models[name] = ModelPlan.of(name, {}, file.training, file.search)
        if "selection" in file.search.model_fields_set:  # the models' names now carry their rules
            others = Search(**file.search.model_dump(exclude={"selection"}, exclude_unset=True))
            file = file.model_copy(update={"models": entries, "search": others})
        # Accept the keys of all built-in models, as an override may have removed some models.
        kinds = [type(m.settings) for m in models.values()] + [e.settings for e in MODELS.values()]
        known = dict.fromkeys(key for kind in kinds for key in kind.names())
        for key in file.training:
            if key not in known:
                raise ShiftlabError(f"training.{key}: {unknown('key', key, known)}")
        if not search:
            models = {n: replace(m, space={}, trials=0) for n, m in models.items()}
        data = check(source_class(source), file.data | {"source": source}, "data")
        return cls(file, data, models)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer.parse(self.file.search.metric)

    def resolved(self) -> dict[str, Any]:
        """Return a sweep file with every setting that the results depend on."""
        searches = any(model.trials for model in self.models.values())
        search = self.file.search.model_dump(include={"early_stopping", "seed"}) if searches else {}
        optional = {"metric", "minutes"} if searches else {"metric"}
        search |= self.file.search.model_dump(include=optional, exclude_defaults=True)
        return {
            "name": self.file.name,
            "data": self.source.model_dump(mode="json"),
            "models": {name: model.resolved() for name, model in self.models.items()},
            "baselines": [],
            **({"search": search} if search else {}),
            "seeds": self.file.seeds,
        }

    def splits(self) -> dict[str, Experiment]:
        """Return an experiment for each split by its place, or if there is one, `{"": self}`."""
        splits, places, search = {}, self.source.split_settings(), self.file.search
        if search.minutes and places:
            search = search.model_copy(update={"minutes": search.minutes / len(places)})
        for place, own in places.items():
            file = self.file.model_copy(update={"data": self.file.data | own, "search": search})
            splits[place] = Experiment(file, self.source.model_copy(update=own), self.models)
        return splits or {"": self}

    def load_data(self) -> Dataset:
        """Load the source, and check that it has the domains that the selection rules need."""
        dataset = self.source.load()
        for plan in self.models.values():
            if plan.rule.leaves_one_out and len(dataset.train) < 2:
                raise ShiftlabError(
                    f"{plan.name}: leaving one domain out takes two training domains, and there "
                    f"is only {next(iter(dataset.train))}"
                )
        return dataset

    def with_choices(self, chosen: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Return the sweep file as it was given, with searched settings fixed as `chosen`."""
        values = self.file.model_dump(mode="json", exclude_unset=True)
        custom = {n: found for n, model in self.models.items() if (found := model.code_reference())}
        for name, settings in (*chosen.items(), *custom.items()):
            values["models"][name] = {**(values["models"].get(name) or {}), **settings}
        return values
