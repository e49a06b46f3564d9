"""The progress display's estimate of the whole run."""

from knotsky_hpc.foundations.progress import Progress
from knotsky_hpc.run.time_estimate import RunTimeEstimator


def test_remaining_time_includes_the_later_phases():
    # The time, phase, completed count and total of a run that verifies from 80 s to 120 s.
    events = [
        (0, "nested sampling", 0, 50),
        (25, "nested sampling", 25, 50),
        (50, "searching for modes", 0, 2),
        (60, "bridge sampling, generation 1", 0, 2),
        (65, "bridge sampling, generation 1", 1, 2),
        (70, "bridge sampling, generation 2", 0, 2),
        (80, "verifying with CLASS and clik", 0, 16),
    ]
    reports = []
    estimator = RunTimeEstimator(reports.append, 40.0, iter(event[0] for event in events).__next__)
    for _, *progress in events:
        estimator(Progress(*progress))
    assert [reports[index].later_phase_seconds for index in (1, 4, 5, 6)] == [120 - 50, 120 - 70, 120 - 80, 0]
