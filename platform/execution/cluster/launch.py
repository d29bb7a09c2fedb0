"""Checks a cluster file for `ray up`, without contacting any machine."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from click import ClickException
from jsonschema import ValidationError

from shiftlab.config.reading import read_yaml
from shiftlab.core.errors import ShiftlabError
from shiftlab.execution.cluster.ray_internals import validated_cluster_config


def check_cluster_file(path: Path) -> None:
    """Raise `ShiftlabError` if the file has a placeholder, breaks Ray's schema or is insecure."""
    config = read_yaml(path)
    try:
        lines = path.read_text(encoding="utf-8").splitlines()
    except UnicodeDecodeError:
        raise ShiftlabError(f"{path}: Ray reads only UTF-8") from None
    missing = [
        f"{path}, line {number}: replace {placeholder}"
        for number, text in enumerate(lines, start=1)
        for placeholder in re.findall(r"FILL_IN_\w+", text.partition("#")[0])
    ]
    if missing:
        raise ShiftlabError("\n".join(missing))
    try:
        config = validated_cluster_config(config)
    except ValidationError as error:
        raise ShiftlabError(f"{path}: {error.json_path}: {error.message}") from None
    except KeyError as error:
        raise ShiftlabError(f"{path}: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, NotImplementedError, ClickException) as error:
        raise ShiftlabError(f"{path}: {error}") from None
    if faults := [f"{path}: {fault}" for fault in _security_faults(config)]:
        raise ShiftlabError("\n".join(faults))


def _security_faults(config: dict[str, Any]) -> Iterator[str]:
    if config.get("auth_mode") == "disabled":
        yield "with auth_mode: disabled, whoever reaches a port can run code"
    if any("--dashboard-host=0.0.0.0" in each for each in config["head_start_ray_commands"]):
        yield "the dashboard would listen on every interface. Give --dashboard-host=127.0.0.1"
    if config["provider"]["type"] != "aws":
        return
    for name, kind in config["available_node_types"].items():
        node = kind["node_config"]
        if not node.get("SecurityGroupIds") and not node.get("NetworkInterfaces"):
            yield f"{name} has no SecurityGroupIds, so Ray would open SSH to the world"
        if name == config["head_node_type"] and not node.get("IamInstanceProfile"):
            yield f"{name} has no IamInstanceProfile, so Ray would grant it all of EC2 and S3"
