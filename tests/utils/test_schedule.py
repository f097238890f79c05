import pytest

from relrat_gym._utils.schedule import GeometricSchedule


@pytest.mark.parametrize(
    ("schedule", "expected_counts"),
    [
        (GeometricSchedule(1.5, min_count=1), [1, 2, 3, 5, 8, 12, 18, 27]),
        (GeometricSchedule(1.5, min_count=5, round_down=True), [5, 7, 10, 15, 22]),
        (GeometricSchedule(1.5, offset=1, round_down=True), [1, 2, 4, 7, 11, 17, 26]),
    ],
)
def test_refits_occur_at_geometrically_growing_sample_counts(schedule, expected_counts):
    refit_counts = [0]
    for sample_count in range(1, 30):
        if schedule.is_due(sample_count, last_refit_count=refit_counts[-1]):
            refit_counts.append(sample_count)
    assert refit_counts[1:] == expected_counts


def test_threshold_is_an_integer_only_if_rounded_down():
    assert GeometricSchedule(1.25).compute_threshold(10) == 12.5
    threshold = GeometricSchedule(1.25, round_down=True).compute_threshold(10)
    assert threshold == 12
    assert isinstance(threshold, int)
