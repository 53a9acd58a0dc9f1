"""What a report calls its rows, and the order that they stand in."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vlmbias.prompts import NEUTRAL
from vlmbias.public_names import numbered_apart, public_names
from vlmbias.report.layout import Layout
from vlmbias.report.rows import Row
from vlmbias.report.series import value_to_plot
from vlmbias.scoring import row_names
from vlmbias.scoring.names import is_special, model_names
from vlmbias.storage.files import user_path
from vlmbias.values import in_order


def name_models(rows: Sequence[Row], layout: Layout) -> set[str]:
    """Drop a model's owner or parent folders, where its name is enough. Returns the names that the layout may use."""
    full = {row: row.block.model for row in rows}
    unnamed = [row for row in rows if not row.name]
    runs = [row.block.model for row in unnamed if row.run and not row.run.name]
    short = {m: m.rstrip("/").rpartition("/")[2] for m in runs if m and not m.startswith("open_clip:")}
    taken = Counter(short.get(model, model) for model in set(full.values()) if model)
    for row in unnamed:
        if (name := short.get(row.block.model or "")) and taken[name] == 1:
            row.block = replace(row.block, model=name)
    public, known = public_names(row.block.model for row in unnamed if row.block.model), set[str]()
    paths = {name: user_path(name).resolve() for name in (*layout.names, *layout.order) if "/" in name}
    folders = {
        location: [location, *(name for name, path in paths.items() if path == Path(location).resolve())]
        for location in {row.block.location for row in rows}
    }
    for row in rows:
        model = row.block.model if row.name else public.get(row.block.model or "")
        row.aliases = [name for name in (*folders[row.block.location], full[row], model) if name]
        if given := next((layout.names[name] for name in row.aliases if name in layout.names), None):
            model = row.name = given
        row.block = replace(row.block, model=model)
        known.update(row.aliases)
    return known


def name_rows(rows: Sequence[Row], layout: Layout) -> set[str]:
    """Give each row a distinct name. Returns the further names that the layout may use."""
    _name_measured([row for row in rows if not row.search], layout)
    for row, model in zip(rows, model_names([row.block for row in rows]), strict=True):
        if row.search:
            row.name = f"{model}, winner toward {row.search.settings.toward} (held out)"
        row.aliases += [row.name, layout.called(row.name), row.block.model or ""]
    for row, name in zip(rows, list(numbered_apart(layout.called(row.name) for row in rows)), strict=True):
        row.name = name
    return {name for row in rows for name in (*row.aliases, row.block.condition, layout.called(row.block.condition))}


def put_in_order(rows: list[Row], layout: Layout) -> None:
    """By the layout's `order` of rows, models or conditions. Within that, a series goes by its value."""
    if against := value_to_plot(rows, layout.against):
        levels = in_order(row.block.values[against] for row in rows if against in row.block.values)
        models = [row.block.model for row in rows]
        # Checkpoints that have names of their own make one series, and a name that is shared makes one by itself.
        shared = {m for m in models if len({r.block.values.get(against) for r in rows if r.block.model == m}) > 1}

        def along(row: Row) -> tuple[int, ...]:
            if against not in row.block.values:
                return (1,)
            return (
                0,
                models.index(row.block.model) if row.block.model in shared else -1,
                levels.index(row.block.values[against]),
            )

        rows.sort(key=along)

    def place(names: Sequence[str]) -> int:
        return min((layout.order.index(name) for name in names if name in layout.order), default=len(layout.order))

    rows.sort(key=lambda row: (place(row.aliases), place([row.block.condition, layout.called(row.block.condition)])))


def _name_measured(rows: Sequence[Row], layout: Layout) -> None:
    """A name that the user gave is kept as it is, if no other row has it."""
    blocks = [replace(row.block, condition=layout.called(row.block.condition)) for row in rows]
    names = row_names(blocks)
    # With one observer `row_names` gives the conditions alone, and a figure has no heading to name the model.
    if len({(block.location, block.model) for block in blocks}) == 1:
        observer = blocks[0].model or blocks[0].location
        is_lone_log = len(blocks) == 1 and blocks[0].prompt is None and not is_special(blocks[0])
        names = [observer] if is_lone_log else [f"{observer} {name}" for name in names]
    counts = Counter(block.model for block in blocks)
    for row, name in zip(rows, names, strict=True):
        if row.block.model and counts[row.block.model] == 1 and (row.name or row.block.condition == NEUTRAL):
            name = row.block.model
        shows_perturbation = row.block.perturbation is None or row.block.perturbation in name
        is_renamed = row.block.condition in layout.names
        row.name = name if shows_perturbation or is_renamed else f"{name} {row.block.perturbation}"
