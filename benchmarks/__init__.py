"""Scripts that measure vlmbias's speed, limits and statistics. Run them from the repository's root."""
