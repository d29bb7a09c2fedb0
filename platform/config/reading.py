"""Finding and parsing sweep files, and applying dotted overrides."""

import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from shiftlab.config.paths import model_name
from shiftlab.core.errors import ShiftlabError

MAX_FILE_BYTES = 100_000
MAX_DEPTH = 20


class _Loader(yaml.SafeLoader):
    """Reads `1e-3` as a number, and rejects duplicate keys and deep nesting."""

    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(
                problem=f"nested over {MAX_DEPTH} levels deep", problem_mark=self.get_mark()
            )
        node = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Keep one entry per key, so that chains of merges cannot grow exponentially."""
        super().flatten_mapping(node)
        node.value = list({id(key): (key, value) for key, value in node.value}.values())


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def shipped_sweeps() -> dict[str, Path]:
    paths = sorted(Path(str(files("shiftlab.sweeps"))).glob("*.yaml"))
    return {path.stem: path for path in paths}


def find_sweep(file: str | Path) -> Path:
    """Return the path of a sweep file, or of the shipped sweep of that name."""
    path, shipped = Path(file).expanduser(), shipped_sweeps()
    if path.is_file():
        return path
    if name := shipped.get(str(file).removesuffix(".yaml").replace("-", "_")):
        return name
    raise ShiftlabError(f"There is no sweep file {file}. Shipped sweeps: {', '.join(shipped)}")


def read_yaml(path: Path, max_bytes: int = MAX_FILE_BYTES) -> dict[str, Any]:
    if path.stat().st_size > max_bytes:
        raise ShiftlabError(f"{path} is over {max_bytes:,} bytes, too large for a sweep file")
    values = _parse(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise ShiftlabError(f"{path} must hold keys with values, such as `data:` and `models:`")
    return values


def override(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Return `values` with each `dotted.key=value` applied.

    >>> override({"search": {"trials": 8}}, ["search.seed=1", "training.lr=1e-3"])
    {'search': {'trials': 8, 'seed': 1}, 'training': {'lr': 0.001}}
    """
    values = dict(values)
    for text in overrides:
        key, equals, value = text.partition("=")
        *parents, last = parts = list(map(model_name, re.split(r"\.(?!py:)", key.strip())))
        if not equals or not all(parts) or len(parts) > MAX_DEPTH:
            raise ShiftlabError(f"{text!r} is not an override. Write KEY=VALUE, as in seeds=1")
        section = values
        for name in parents:
            inner = section.get(name)
            if not isinstance(inner, dict | None):
                raise ShiftlabError(f"{key}: {name} is a single value and has no keys")
            section[name] = dict(inner or {})  # a copy, as YAML aliases may share it
            section = section[name]
        section[last] = _parse(value, f"The override of {key}")
    return values


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ShiftlabError(f"{origin}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ShiftlabError(f"{origin} is not valid YAML: {error}") from None
