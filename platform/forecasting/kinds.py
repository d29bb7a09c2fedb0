"""What to tell a user whose tracks have other kinds of agents than the training scenes."""

from collections.abc import Collection, Sequence

from shiftlab.core.logging import log
from shiftlab.envs.sources.base import Source
from shiftlab.envs.sources.files import Files


def kinds_warning(
    known: Sequence[str], found: Collection[str], source: Source | None = None
) -> str:
    """Return a warning if the models treat some kinds, or all agents, as unknown. Else return "".

    Args:
        known: The kinds in the training scenes.
        found: The kinds in the new tracks.
        source: The sweep's, if the tracks are one of its domains and not a new file.
    """
    section = "data." if source else ""
    if known and (new := sorted(set(found) - set(known))):
        old = next((kind for kind in known if kind not in found), known[0])
        what = f"Agents of a kind that training never saw are treated as unknown: {', '.join(new)}"
        advice = (
            f"To rename a kind, set for example `kinds: {{{new[0]}: {old}}}`, or on the command "
            f"line {section}kinds.{new[0]}={old}"
        )
    elif len(known) > 1 and not found:
        what = "The tracks have no kinds, so every agent's is treated as unknown"
        advice = (
            f"Add a column `kind`, name yours with {section}columns.kind=NAME, or give all agents "
            f"one with {section}kind=NAME"
        )
    else:
        return ""
    has_read_options = source is None or isinstance(source, Files)
    return f"{what}. Training saw {', '.join(known)}" + f". {advice}" * has_read_options


def warn_of_new_kinds(
    known: Sequence[str], tests: Sequence[Collection[str]], source: Source | None
) -> None:
    """Log once what `kinds_warning` says of the kinds in these test domains."""
    groups = [set[str]().union(*tests), *(kinds for kinds in tests if not kinds)]
    for warning in dict.fromkeys(kinds_warning(known, kinds, source) for kinds in groups):
        if tests and warning:
            log.warning(warning)
