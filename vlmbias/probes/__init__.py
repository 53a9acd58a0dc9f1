"""Experiments that remove a cue, to see whether a model needs it, and correlations across models."""

from vlmbias.probes.correlation import Correlation, Correlations, correlate
from vlmbias.probes.finding import probe_results
from vlmbias.probes.results import CriticalBand, FrequencyBias, ProbeResult, ProbeResults, Suppression
from vlmbias.probes.running import probe

__all__ = [
    "Correlation",
    "Correlations",
    "CriticalBand",
    "FrequencyBias",
    "ProbeResult",
    "ProbeResults",
    "Suppression",
    "correlate",
    "probe",
    "probe_results",
]
