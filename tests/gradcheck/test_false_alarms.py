import pytest
from gradcheck.correct import case

from thetalab.gradcheck import check

SAMPLE = 60


@pytest.mark.parametrize(
    "seeds",
    [range(SAMPLE), pytest.param(range(SAMPLE, 1000), marks=pytest.mark.slow)],
    ids=["sample", "rest"],
)
def test_correct_gradients_pass(seeds):
    alarms, kinks = [], 0
    for seed in seeds:
        family, arguments = case(seed)
        report = check(*arguments)
        kinks += report.kinks
        if not report.passed:
            alarms.append(f"seed {seed}, {family}: {report}")
    assert not alarms, "\n\n".join(alarms)
    assert kinks > len(seeds)  # the cases do lie on kinks
