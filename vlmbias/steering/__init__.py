"""Searching for prompts that move a bias, and testing them on stimuli that the search never saw."""
