"""`vlmbias selftest`."""

from vlmbias.cli.flags import ModelFlags, as_keywords
from vlmbias.cli.output import print_json, print_table, say
from vlmbias.options import DEFAULT_MODEL


def selftest(*, model: str = DEFAULT_MODEL, json: bool = False, model_flags: ModelFlags = None) -> int:
    """Check that the fast paths give the plain path's answers on your model and device.

    Parameters
    ----------
    model
        A Hub id, a folder or vllm:ID. The check is strictest with --dtype float32.
    json
        Print one JSON object.
    """
    from vlmbias.experiment import selftest

    comparisons = selftest.selftest(model, **as_keywords(model_flags))
    passed = all(comparison.passed for comparison in comparisons)
    if json:
        print_json({"passed": passed, "comparisons": [vars(c) | {"passed": c.passed} for c in comparisons]})
    else:
        rows = [(c.name, f"{c.difference:.2g}", c.tolerance, "ok" if c.passed else "FAILED") for c in comparisons]
        print_table(("Log-probabilities", "Difference", "Tolerance", ""), rows)
    if not passed:
        say("error: the two ways differ. Measure this model through transformers with --plain.", stderr=True)
    return 0 if passed else 1
