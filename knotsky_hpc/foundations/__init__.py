"""What every other layer shares: errors, priors, band-power windows, parallel execution, storage and file parsing."""
