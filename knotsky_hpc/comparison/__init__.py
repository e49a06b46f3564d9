"""Statistics across runs: baselines, Bayes factors, verdicts, model averages, null tests and prior sensitivity."""
