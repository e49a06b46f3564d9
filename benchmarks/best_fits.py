"""Best fits of the knot models on Planck: ln L, its increase over the nested model, and the CPU time.

python benchmarks/best_fits.py [--class]

With --class, CLASS and clik evaluate each best fit too. Needs KNOTSKY_DATA.
"""

import sys
import time

from knotsky_hpc import Analysis

LIKELIHOODS = ["planck2018.lite_TT", "planck2018.lowl_TT", "planck2018.lowl_EE", "planck2018.lensing"]
SPECTRA = [*(f"LS_{count}" for count in range(6)), *(f"CS_{count}" for count in range(1, 5))]

if __name__ == "__main__":
    ln_l = {}
    for spectrum in SPECTRA:
        analysis = Analysis({"model": {"spectrum": spectrum}, "data": {"likelihoods": LIKELIHOODS}})
        analysis.prepare_model()
        start = time.process_time()
        fit = analysis.find_best_fit()
        seconds, ln_l[spectrum] = time.process_time() - start, fit.ln_l
        nested_ln_l = ln_l.get(f"{spectrum[:3]}{int(spectrum[3:]) - 1}", ln_l["LS_0"])
        line = f"{spectrum}  ln L {fit.ln_l:.3f}  increase {fit.ln_l - nested_ln_l:+.3f}  {seconds:.2f} s"
        if "--class" in sys.argv:
            line += f"  CLASS less emulator {sum(analysis.evaluate(fit.parameters).exact.values()) - fit.ln_l:+.3f}"
        print(line, flush=True)
