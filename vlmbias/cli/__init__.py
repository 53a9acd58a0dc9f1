"""Parses arguments, calls the public API and prints."""
