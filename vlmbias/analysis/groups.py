"""Splitting trials by the values of a column, as `--by` does."""

from collections.abc import Iterable
from dataclasses import replace

from vlmbias.errors import InputError, unknown
from vlmbias.trials import COLUMN, CUE, SOURCE, Block, plain_name
from vlmbias.values import magnitude


def groups(block: Block, by: str | None) -> list[tuple[str | None, Block]]:
    """The block's trials for each value of a manifest's column, a cue, a cue's source, `order` or `subject`.

    With several of those, commas between them, there is a group for each combination.
    """
    if by is None or block.trials.empty:
        return [(None, block)]
    columns = block.trials[group_columns(block.trials.columns.tolist(), by)]
    texts = columns.astype(object).where(columns.notna(), "").astype(str)
    rows = {key if isinstance(key, tuple) else (key,): own for key, own in texts.groupby(list(texts)).indices.items()}
    return [
        (", ".join(key), replace(block, trials=block.trials.iloc[rows[key]].reset_index(drop=True)))
        for key in sorted(rows, key=lambda key: list(map(_numbers_first, key)))
    ]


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


def _numbers_first(name: str) -> tuple[bool, float, str]:
    return magnitude(name) is None, magnitude(name) or 0, name
