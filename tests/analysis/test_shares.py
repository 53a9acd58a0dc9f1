"""Intervals and tests of shares, against published tables and other libraries."""

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep, proportions_ztest

from vlmbias.analysis.shares import Share, between_sources, difference_interval, score_test


def apart(wins_1, total_1, wins_2, total_2):
    """Two shares whose hits lie on different stimuli, so that they are independent."""
    place = np.arange(total_1 + total_2)
    first = Share(1.0 * (place < wins_1), 1.0 * (place < total_1))
    return first, Share(1.0 * (place >= total_1) * (place < total_1 + wins_2), 1.0 * (place >= total_1))


@pytest.mark.parametrize("counts", [(48, 80, 56, 70), (3, 10, 9, 10), (85, 90, 20, 20), (0, 10, 1, 20)])
def test_independent_shares_get_newcombes_interval_and_the_pooled_test(counts):
    expected = confint_proportions_2indep(*counts[2:], *counts[:2], method="newcomb")
    assert difference_interval(*apart(*counts)) == approx(expected)
    assert score_test(*apart(*counts)) == approx(proportions_ztest(counts[::2], counts[1::2])[1], abs=1e-6)


def test_mean_hits_get_korn_and_graubards_interval():
    means = np.random.default_rng(0).binomial(4, 0.85, 25) / 4
    share, t_ratio = means.mean(), stats.norm.ppf(0.975) / stats.t.ppf(0.975, 24)
    size = share * (1 - share) / stats.sem(means) ** 2 * t_ratio**2
    wins, losses = share * size, (1 - share) * size
    expected = stats.beta.ppf(0.025, wins, losses + 1), stats.beta.ppf(0.975, wins + 1, losses)
    assert Share.of_stimuli(means).interval() == approx(expected)


def test_the_variance_between_sources_is_that_of_statsmodels():
    random, groups = np.random.default_rng(0), np.arange(120) % 15
    values = 1.0 * (random.normal(0, 1, 15)[groups] + random.normal(0, 1, 120) > 0)
    model = sm.OLS(values, np.ones(120))
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": groups}).bse[0] ** 2
    found = between_sources(Share.of_stimuli(values).pulls, np.column_stack([np.arange(120), groups]))
    assert found == (approx(clustered - model.fit().bse[0] ** 2), 14)


def test_sources_that_no_two_stimuli_share_change_nothing():
    pair, sources = apart(48, 80, 56, 70), np.arange(150)[:, None]
    assert pair[0].interval(sources) == pair[0].interval()
    assert difference_interval(*pair, sources) == difference_interval(*pair)
    assert score_test(*pair, sources) == score_test(*pair)


def test_four_sources_that_all_move_have_the_sign_tests_p_value():
    before, after = Share.of_stimuli(np.zeros(400)), Share.of_stimuli(np.ones(400))
    assert score_test(before, after, (np.arange(400) % 4)[:, None]) == stats.binomtest(4, 4).pvalue
