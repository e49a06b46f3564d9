"""The Bayesian evidence and the posterior of a batched log-likelihood on the unit cube.

The entry point is `evidence.estimate_evidence`, which runs three stages:

1. `nested`: nested sampling locates the posterior. `multinest` is an alternative.
2. `mode_search`, `profiles` and `peaks`: a search for modes that nested sampling missed.
3. `refinement`: MCMC on the posterior (`chains`), and bridge sampling of the evidence (`bridge`).

All modules use this notation. Points are rows, and parameters are columns.

======== ==========================================================================
`unit`   Points of the unit cube, on which the prior is uniform.
`y`      The same points in the unbounded coordinates of a `Reparameterisation`.
`ln_l`   The log-likelihood, ln L.
`ln_p`   The unnormalised log-posterior, ln(L pi), where pi is the prior density.
`ln_q`   The log-density of a proposal distribution q.
`ln_z`   The log-evidence, where Z is the integral of L pi.
ESS      Effective sample size.
======== ==========================================================================
"""
