import numpy as np
import pytest

from tests.model_vs_human.stand_ins import KEYS
from vlmbias.model_vs_human.figures import Estimate, against_people, among_people


def test_a_case_worked_by_hand():
    model, people = np.array([1.0, 1, 0, 0]), np.array([[1.0, 1], [1, 1], [1, 0], [0, 0]])
    # With the first person c is 3/4 and e is 1/2, so kappa is 1/2. The second answers as the model does.
    assert against_people(model, people, 0).values == pytest.approx([(1 / 16 + 0) / 2, 7 / 8, 3 / 4, 1 / 2])
    assert among_people(people, 0).values == pytest.approx([1 / 16, 3 / 4, 1 / 2, 5 / 8])


def test_two_who_are_always_right_have_a_kappa_of_one():
    fields = against_people(np.ones(5), np.ones((5, 2)), 0).fields()
    assert (fields["error_consistency"], fields["interval"]["error_consistency"]) == (1, None)


@pytest.mark.parametrize("gap", [0, 1])
def test_the_intervals_hold_the_mean_over_other_images(gap):
    """With no gap between the model and people, the squared difference is all noise."""
    random = np.random.default_rng(gap)

    def condition(seed):
        ease = random.normal(0.7, 1.5, (160, 1))
        right = (ease - [gap, 0, 0] + random.logistic(size=(160, 3)) > 0).astype(float)
        return against_people(right[:, 0], right[:, 1:], seed)

    runs = [Estimate.mean_of([condition(seed) for seed in range(4)]).fields() for _ in range(200)]
    for key in KEYS:
        truth = np.mean([run[key] for run in runs])
        assert np.mean([run["interval"][key][0] <= truth <= run["interval"][key][1] for run in runs]) > 0.9, key
