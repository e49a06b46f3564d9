"""Job scripts and sbatch options. Only `slurm.setup` is shell code: all other text is quoted or is an argument."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from knotsky_hpc.config.slurm import SlurmSettings
from knotsky_hpc.foundations.errors import KnotskyError

SIGNAL_LEAD_SECONDS = 60
"""How long before the time limit Slurm sends SIGUSR1. It may send it up to a minute earlier."""


@dataclass(frozen=True)
class JobScriptBuilder:
    """Builds job scripts. Jobs start in the current directory, so that relative paths keep their meaning."""

    slurm: SlurmSettings
    campaign_directory: Path
    """An absolute path."""
    data_root: Path
    input_directories: tuple[Path, ...]
    """Further directories to mount in a container."""

    def __post_init__(self) -> None:
        if "\\" in str(self.campaign_directory):
            raise KnotskyError(
                f"Slurm cannot write logs under {self.campaign_directory}, which has a backslash. Choose another."
            )
        if self.slurm.container and not self._image.exists():
            raise KnotskyError(f"slurm.container: there is no image {self._image}.")

    def render_array_script(self, task_file: Path, is_parallel: bool) -> str:
        """Return an array's script. Its arguments are its first line index in `task_file`, and its log prefix."""
        launcher = self._launcher if is_parallel else []
        processes = self.slurm.ranks if is_parallel and not launcher else 1
        return self._render_template(
            "array.sbatch.j2", [*launcher, *self._knotsky_command, "task", "-j", str(processes), str(task_file)]
        )

    def render_collector_script(self) -> str:
        """Return the script that runs `knotsky collect`."""
        return self._render_template(
            "collect.sbatch.j2", [*self._knotsky_command, "collect", str(self.campaign_directory)]
        )

    def build_sbatch_options(self, log: Path, is_parallel: bool) -> list[str]:
        """Return the resource options. `log` is relative to the campaign, and may contain Slurm's filename patterns."""
        slurm, ranks = self.slurm, self.slurm.ranks if is_parallel else 1
        values = {
            "partition": slurm.partition,
            "account": slurm.account,
            "time": slurm.time,
            "mem": slurm.memory,
            "nodes": slurm.nodes if is_parallel else 1,
            **({"ntasks": ranks} if self._launcher else {"ntasks": 1, "cpus-per-task": ranks}),
            "output": f"{str(self.campaign_directory).replace('%', '%%')}/{log}",
            "open-mode": "append",
        }
        return [f"--{name}={value}" for name, value in values.items() if value is not None] + slurm.options

    def build_requeue_options(self) -> list[str]:
        """Return the options that signal a job before its time limit and allow it to be requeued."""
        return [f"--signal=B:USR1@{SIGNAL_LEAD_SECONDS}", "--requeue"]

    @property
    def _launcher(self) -> list[str]:
        """The MPI launcher command. It is empty by default on one node, which needs no MPI."""
        if not self.slurm.launcher and self.slurm.nodes == 1:
            return []
        command = self.slurm.launcher or ["srun"]
        # Without this option, the ranks that outlive a killed one would wait for it until the time limit.
        options = ["--kill-on-bad-exit=1"] if Path(command[0]).name == "srun" else []
        return [*command, *options, "-n", str(self.slurm.ranks)]

    @property
    def _image(self) -> Path:
        return Path(self.slurm.container or "").expanduser().absolute()

    @property
    def _knotsky_command(self) -> list[str]:
        if not self.slurm.container:
            return [sys.executable, "-P", "-m", "knotsky_hpc"]
        mounted_paths = [path for path in (Path.cwd(), self.data_root, *self.input_directories) if path.is_dir()]
        # Unlike --bind, --mount takes a path with a comma or a colon. Its fields are quoted as in CSV.
        fields = (
            str(path).replace('"', '""') for path in sorted({*mounted_paths, self.campaign_directory} - {Path("/")})
        )
        mounts = [f'--mount=type=bind,"source={path}","destination={path}"' for path in fields]
        options = ["--no-eval", f"--pwd={Path.cwd()}", *mounts, *self.slurm.container_options]
        return ["apptainer", "exec", *options, str(self._image), "knotsky"]

    def _render_template(self, template: str, command: list[str]) -> str:
        environment = Environment(
            loader=PackageLoader(__package__), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
        )
        return environment.get_template(template).render(
            command=shlex.join(command),
            working_directory=shlex.quote(str(Path.cwd())),
            data_root=shlex.quote(str(self.data_root)),
            setup=self.slurm.setup,
            requeues=self.slurm.requeues,
        )
