"""The check of Slurm, which is optional."""

import shutil
from collections.abc import Iterator

from knotsky_hpc.cli.checks.interface import CheckResult
from knotsky_hpc.foundations.subprocesses import run_program

TIMEOUT_SECONDS = 10.0


def check_slurm() -> Iterator[CheckResult]:
    """Check that the controller responds and that a partition is up. No job is submitted."""
    absent_hint = "Only `knotsky submit` needs it. On a cluster, use a login node, or load the Slurm module."
    if not shutil.which("sbatch"):
        yield CheckResult("note", "There is no sbatch on PATH.", absent_hint)
        return
    # If the controller is down, ping fails at once, while the other commands retry.
    ping = run_program(["scontrol", "ping"], TIMEOUT_SECONDS)
    # Without a slurm.conf, Slurm queries DNS for its controller.
    if "DNS SRV lookup failed" in (ping.failure or ""):
        yield CheckResult("note", "Slurm's commands are installed, but belong to no cluster.", absent_hint)
        return
    hint = "Check SLURM_CONF if you set it, and tell your administrator. `knotsky run` works without Slurm."
    if " UP" not in ping.output:
        reason = ping.output.strip().partition("\n")[0] or ping.failure
        yield CheckResult("FAULT", f"`scontrol ping`: {reason}", hint)
        return
    listing = run_program(["sinfo", "--noheader", "--format=%P %a"], TIMEOUT_SECONDS)
    partitions = [line.split()[0] for line in listing.output.splitlines() if line.endswith(" up")]
    if partitions:
        yield CheckResult("ok", f"The controller responds. Partitions that are up: {', '.join(partitions)}.")
    else:
        yield CheckResult("FAULT", f"`sinfo`: {listing.failure or 'no partition is up.'}", hint)
