# Reweights the chain of cobaya.yaml to exact CLASS, which takes some 3 s for each point that is kept.

output: out/cobaya/lensing

post:
  suffix: class
  skip: 0.3
  thin: 200
  remove:
    likelihood:
      planck_2018_lensing.native:
  add:
    theory:
      knotsky_hpc.run.cobaya.Knotsky:
        method: class
    likelihood:
      planck_2018_lensing.native:
