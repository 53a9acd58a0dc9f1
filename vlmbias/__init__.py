"""Measure which visual cues a vision-language model relies on, and steer that."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `import vlmbias` and `vlmbias --help` stay quick.
_HOMES = {
    "vlmbias.analysis": ("Result",),
    "vlmbias.errors": ("InputError", "VlmbiasError"),
    "vlmbias.experiment.measurement": ("measure",),
    "vlmbias.experiment.rescoring": ("rescore",),
    "vlmbias.experiment.selftest": ("selftest",),
    "vlmbias.inside.competence": ("competence",),
    "vlmbias.inside.criticality": ("inspect_criticality",),
    "vlmbias.inside.filters": ("inspect_filters",),
    "vlmbias.inside.layers": ("inspect_layers",),
    "vlmbias.model_vs_human": ("benchmark",),
    "vlmbias.observers.base": ("CutOff", "Observer", "Question", "Scores"),
    "vlmbias.observers.steered": ("steered",),
    "vlmbias.probes": ("correlate", "probe"),
    "vlmbias.prompts": ("Prompt", "Wording"),
    "vlmbias.report": ("write_report",),
    "vlmbias.scoring": ("Results", "compare", "export", "score"),
    "vlmbias.steering": ("steer",),
    "vlmbias.stimuli": ("Stimulus", "StimulusSet", "load_stimuli"),
    "vlmbias.study": ("run_study",),
}
_MODULES = ("options", "steering", "stimuli")  # the docs name things within these

__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"vlmbias.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'vlmbias' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
