"""`vlmbias cache`."""

from cyclopts import App

from vlmbias.cli.output import print_json, say

app = App(name="cache", help="Show or clear the cache of vision features.")


@app.command
def info(*, json: bool = False) -> None:
    """Show where the features are kept, and how much room they take.

    Parameters
    ----------
    json
        Print one JSON object.
    """
    from vlmbias.observers.feature_cache import FeatureCache

    cache = FeatureCache()
    entries, size = cache.usage()
    if json:
        print_json({"path": str(cache.path), "entries": entries, "bytes": size, "cap_bytes": cache.cap})
    else:
        say(f"{cache.path}: {entries} images, {size / 1e9:.2f} of {cache.cap / 1e9:g} GB")


@app.command
def clear() -> None:
    """Delete the cached features. Stimuli, models and runs stay."""
    from vlmbias.observers.feature_cache import FeatureCache

    cache = FeatureCache()
    entries, size = cache.usage()
    cache.clear()
    say(f"Deleted the features of {entries} images ({size / 1e9:.2f} GB).")
