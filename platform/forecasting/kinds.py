"""What to tell a user whose tracks have other kinds of agents than the training scenes."""

from collections.abc import Collection, Sequence

from shiftlab.core.logging import log


def kinds_warning(known: Sequence[str], found: Collection[str], section: str = "") -> str:
    """Return a warning if the models treat some kinds, or all agents, as unknown. Else return "".

    Args:
        known: The kinds in the training scenes.
        found: The kinds in the new tracks.
        section: What comes before a read option on the command line, such as `data.`.
    """
    trained = f"Training saw {', '.join(known)}"
    if known and (new := sorted(set(found) - set(known))):
        old = next((kind for kind in known if kind not in found), known[0])
        return (
            f"Agents of a kind that training never saw are treated as unknown: {', '.join(new)}. "
            f"{trained}. To rename a kind, set for example `kinds: {{{new[0]}: {old}}}`, or on "
            f"the command line {section}kinds.{new[0]}={old}"
        )
    if len(known) > 1 and not found:
        return (
            f"The tracks have no kinds, so every agent's is treated as unknown. {trained}. Add a "
            f"column `kind`, or name yours with {section}columns.kind=NAME"
        )
    return ""


def warn_of_new_kinds(known: Sequence[str], tests: Sequence[Collection[str]], section: str) -> None:
    """Log once what `kinds_warning` says of the kinds in these test domains."""
    groups = [set[str]().union(*tests), *(kinds for kinds in tests if not kinds)]
    for warning in dict.fromkeys(kinds_warning(known, kinds, section) for kinds in groups):
        if tests and warning:
            log.warning(warning)
