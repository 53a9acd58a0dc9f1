"""The human benchmark of Geirhos et al. (2021): how alike a model and people are, on 17 sets."""

from vlmbias.model_vs_human.benchmarking import benchmark
from vlmbias.model_vs_human.results import Benchmark, BenchmarkResult

__all__ = ["Benchmark", "BenchmarkResult", "benchmark"]
