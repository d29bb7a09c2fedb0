"""The record of the device on which each training of a run took place."""

from shiftlab.core.text import escape_formula
from shiftlab.storage.store import Store

HEADER = "model,seed,trial,length,device\n"


def record_device(
    store: Store, model: str, seed: int, trial: int | None, length: float, device: str
) -> None:
    """Add a row to `devices.csv`. A training that resumes on another device gets a second one."""
    path = store.path / "devices.csv"
    table = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else HEADER
    training = f"{escape_formula(model)},{seed},{'' if trial is None else trial},{round(length, 3)}"
    row = f"{training},{device.replace(',', '')}\n"
    if f"\n{row}" not in table:
        store.write(path, table + row)
