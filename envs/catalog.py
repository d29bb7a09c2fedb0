"""The sources that `data.source` can name."""

from shiftlab.envs.charged import Charged
from shiftlab.envs.crowds import Crowds
from shiftlab.envs.eth_ucy import EthUcy
from shiftlab.envs.files import Files
from shiftlab.envs.nba import Nba
from shiftlab.envs.orca import Orca
from shiftlab.envs.source import Source

SOURCES: dict[str, type[Source]] = {
    "files": Files,
    "crowds": Crowds,
    "eth-ucy": EthUcy,
    "charged": Charged,
    "nba": Nba,
    "orca": Orca,
}
