"""Figures, tables and the HTML page, from stored trials. None of it needs a model or the network."""

from vlmbias.report.writing import Report, write_report

__all__ = ["Report", "write_report"]
