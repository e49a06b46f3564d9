# Cobaya's own Planck lensing likelihood, on a spectrum with one free knot. See docs/cobaya.md.
#   cobaya-install examples/cobaya.yaml -p PACKAGES
#   cobaya-run examples/cobaya.yaml -p PACKAGES          samples on the table
#   cobaya-run examples/cobaya_verify.yaml -p PACKAGES   reweights that chain to exact CLASS
# Lensing alone says little, so the priors stand in for other data.

theory:
  knotsky_hpc.run.cobaya.Knotsky:
    spectrum: LS_1

likelihood:
  planck_2018_lensing.native:

params:
  omega_b: 0.02237
  omega_cdm: {prior: {min: 0.1, max: 0.14}, ref: 0.12, proposal: 0.002}
  theta_s_100: 1.0418
  tau: 0.054
  lnk_1: {prior: {min: -7, max: -2}, ref: -4, proposal: 1}
  A_0: {prior: {min: 2.9, max: 3.9}, ref: 3.42, proposal: 0.2}
  A_1: {prior: {min: 2.9, max: 3.3}, ref: 3.08, proposal: 0.03}
  A_2: {prior: {min: 2.6, max: 3.3}, ref: 2.94, proposal: 0.05}
  H0:
  sigma8:

sampler:
  mcmc: {Rminus1_stop: 0.03}

output: out/cobaya/lensing
