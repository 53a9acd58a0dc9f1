"""Splitting trials by the values of a column, as `--by` does."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from vlmbias.errors import InputError, unknown
from vlmbias.trials import COLUMN, CUE, LEVEL, SOURCE, Block, plain_name
from vlmbias.values import magnitude

MOST_GROUPS = 20
"""With more, groups are neither plotted nor tested against each other."""


def groups(block: Block, by: str | None) -> list[tuple[str | None, Block]]:
    """The block's trials for each value of a manifest's column, a cue, a cue's source, `order` or `subject`.

    With several of those, commas between them, there is a group for each combination.
    """
    if by is None or block.trials.empty:
        return [(None, block)]
    columns = block.trials[group_columns(block.trials.columns.tolist(), by)]
    texts = columns.astype(object).where(columns.notna(), "").astype(str)
    rows = {key if isinstance(key, tuple) else (key,): own for key, own in texts.groupby(list(texts)).indices.items()}
    orders = [block.level_order if column == LEVEL else () for column in texts]
    return [
        (", ".join(key), replace(block, trials=block.trials.iloc[rows[key]].reset_index(drop=True)))
        for key in sorted(rows, key=lambda key: list(map(_place, key, orders)))
    ]


def has_levels(block: Block) -> bool:
    """Whether its stimuli have several levels, and few enough to show each."""
    return LEVEL in block.trials and 1 < block.trials[LEVEL].nunique() <= MOST_GROUPS


def group_columns(columns: list[str], by: str) -> list[str]:
    """Which of the trials' columns `--by` means. A user's own column comes first."""
    named = {column: column for column in columns if column in ("order", "repeat", "subject")}
    for prefix in SOURCE, CUE, COLUMN:
        named |= {plain_name(column): column for column in columns if column.startswith(prefix)}
    loosely = {name.casefold(): column for name, column in named.items()}

    def find(name: str) -> str:
        if (column := named.get(name) or loosely.get(name.strip().casefold())) is None:
            raise unknown("--by column", name.strip(), named)
        return column

    return list(dict.fromkeys(map(find, [by] if by.strip().casefold() in loosely else by.split(","))))


def has_columns(block: Block, by: str) -> bool:
    """Whether the block can be split so. A log, for one, has none of a manifest's columns."""
    try:
        return bool(group_columns(block.trials.columns.tolist(), by))
    except InputError:
        return False


def refuse_other_columns(blocks: Iterable[Block], by: str) -> None:
    """Runs that were measured before and after a column was mended would put one image in different groups."""
    seen: dict[tuple[str, ...], tuple[object, str]] = {}
    for origin in {
        each.measured.folder: each.measured for each in blocks if each.measured and has_columns(each, by)
    }.values():
        table = origin.stimuli
        for column in set(group_columns([*table, "order", "repeat"], by)).intersection(table):
            for id, digest, value in table[["id", "digest", column]].dropna().to_numpy().tolist():
                other, folder = seen.setdefault((column, id, digest), (value, str(origin.folder)))
                if other != value:
                    raise InputError(
                        f"{id} has the {plain_name(column)} {other!r} in {folder}, and {value!r} in {origin.folder}. "
                        "If the set was mended in between, measure the older run again, which asks only what is new."
                    )


def _place(name: str, order: Sequence[str]) -> tuple[int, bool, float, str]:
    """Those in the given order come first, then numbers by their size, and then words."""
    return order.index(name) if name in order else len(order), magnitude(name) is None, magnitude(name) or 0, name
