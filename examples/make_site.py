"""Write a recording of a simulated site with doors and obstacles, in seconds and metres."""

import argparse

from shiftlab import DataError
from shiftlab.envs.simulators.traffic import record

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", help="the CSV file to write")
parser.add_argument("--site", type=int, default=11, help="seeds the floor plan (default: 11)")
parser.add_argument("--traffic", type=int, default=0, help="seeds the people (default: 0)")
parser.add_argument("--minutes", type=float, default=10, help="default: 10")
parser.add_argument("--rate", type=float, default=2.5, help="frames per second (default: 2.5)")
parser.add_argument("--move-camera", action="store_true", help="by 2 m, halfway through")
given = parser.parse_args()

try:
    table = record(given.site, given.traffic, given.minutes, given.rate).table()
except DataError as error:
    parser.error(str(error))
if given.move_camera:
    table.loc[table.time_s >= given.minutes * 60 / 2, "x"] += 2
table.round({"x": 3}).to_csv(given.file, index=False)
