"""The registry of data sources. Each source's module is imported on first use."""

from pkgutil import resolve_name

from shiftlab.envs.sources.base import Source

SOURCES = {
    "files": "files:Files",
    "crowds": "crowds:Crowds",
    "floorplans": "floorplans:FloorPlans",
    "eth-ucy": "eth_ucy:EthUcy",
    "charged": "charged:Charged",
    "nba": "nba:Nba",
    "orca": "orca:Orca",
    "sites": "sites:Sites",
    "sdd": "sdd:Sdd",
}


def source_class(name: str) -> type[Source]:
    found: type[Source] = resolve_name(f"shiftlab.envs.sources.{SOURCES[name]}")
    return found
