"""The name that a condition gets in a folder, which may hold others like it."""

from operator import attrgetter

from vlmbias.records import ConditionRecord


def enter(new: ConditionRecord, held: list[ConditionRecord]) -> ConditionRecord:
    """Find the condition among those held, or add it under a name that is still free."""
    identity = attrgetter("key", "prompt", "orders", "repeats", "has_learned_sources")
    for old in held:
        if identity(old) == identity(new):
            return old
    taken = {old.name: old for old in held}
    name = new.name
    # A folder may hold both the balanced and the fixed order. The kind that came second always has it in its name.
    usual = next((old.single_order for old in held if old.single_order), None)
    if new.single_order and usual not in (None, new.single_order):
        name += f"+orders={new.single_order}"
    if name in taken and taken[name].readout != new.readout:
        name += f"+{new.readout}"
    if name in taken:
        name += _distinguishing_suffix(taken[name], new)
    if name in taken:
        name += f"+{new.key[:6]}"
    held.append(new.model_copy(update={"name": name}))
    return held[-1]


def _distinguishing_suffix(old: ConditionRecord, new: ConditionRecord) -> str:
    """What to add to the new condition's name if it differs from the old one in its judge or token limit."""
    suffix = ""
    if (limit := new.settings.get("max_tokens")) != old.settings.get("max_tokens", limit):
        suffix += f"+max-tokens={limit}"
    if ("judge" in new.settings) != ("judge" in old.settings) and new.readout == old.readout:
        suffix += "+judge" if "judge" in new.settings else "+no-judge"
    return suffix if limit else ""
