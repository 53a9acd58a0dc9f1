"""Observers: one module for each back end, behind the protocols in `protocols`."""
