theory:
  knotsky_hpc.run.cobaya.Knotsky:
    spectrum: LS_1
