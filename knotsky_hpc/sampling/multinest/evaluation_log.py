"""The checkpoint of a MultiNest run: the values of ln L that it has used, in order.

MultiNest's own resume files omit part of its state, which biases its importance sampling estimate. It is deterministic
given the seed and these values, so a resumed run starts from the beginning and replays them.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.sampling.nested import LN_ZERO
from knotsky_hpc.sampling.problem import EvaluationCount


@stored_class("Page")
@dataclass(frozen=True)
class EvaluationPage:
    """Consecutive `evaluations`, shape (point_count, 2): the key of each point, and its ln L."""

    evaluations: Annotated[Array, stored_as("known")]


class EvaluationLog:
    """An append-only log, which is buffered and saved in pages of at least `page_size` evaluations.

    The statistics depend only on the saved pages, so they are the same after a resume.

    Attributes
    ----------
    evaluation_count
        The number of saved evaluations.
    acceptance_rate
        The estimated fraction of the last page's points that became live points.
    """

    def __init__(self, executor: CheckpointedExecutor, live_points: int, page_size: int) -> None:
        self._executor, self._live_points, self._page_size = executor, live_points, page_size
        self._reset_state()
        while page := executor.load_state(_format_page_name(len(self._pages)), EvaluationPage):
            self._register_page(page)

    @property
    def evaluations(self) -> Array:
        """The saved keys and ln L, shape (point_count, 2)."""
        return np.vstack([np.empty((0, 2)), *(page.evaluations for page in self._pages)])

    @property
    def state_names(self) -> list[str]:
        """The names of this log's pages and task results in the checkpoint."""
        return [*map(_format_page_name, range(len(self._pages))), *self._buffered_task_names]

    def append_evaluations(self, evaluations: Array, task_name: str) -> bool:
        """Buffer `evaluations` (point_count, 2), and return whether a page was saved.

        The task results stored under `task_name` are deleted from the checkpoint when their page is saved.
        """
        self._buffer.append(evaluations)
        self._buffered_task_names.append(task_name)
        self._buffered_count += len(evaluations)
        if is_full := self._buffered_count >= self._page_size:
            self.flush_page()
        return is_full

    def flush_page(self) -> None:
        """Save the buffered evaluations, if there are any, as a page."""
        if self._buffered_count:
            page = EvaluationPage(np.vstack(self._buffer))
            self._executor.save_state(_format_page_name(len(self._pages)), page, drop=self._buffered_task_names)
            self._register_page(page)

    def truncate_evaluations(self, count: int) -> None:
        """Delete all but the first `count` evaluations."""
        page = EvaluationPage(self.evaluations[:count])
        self._executor.save_state(_format_page_name(0), page, drop=self.state_names)
        self._reset_state()
        self._register_page(page)

    def estimate_progress(self, ndim: int) -> tuple[float, float]:
        """Return the completed and the total e-folds of the live points' spread in ln L, which ends near `ndim` / 4."""
        completed = math.log(max(self._max_ln_l_spread / self._ln_l_spread, 1))
        return completed, completed + max(math.log(4 * self._ln_l_spread / ndim), 0.1)

    def _reset_state(self) -> None:
        self._pages: list[EvaluationPage] = []
        self._buffer: list[Array] = []
        self._buffered_task_names: list[str] = []
        self._buffered_count, self._max_ln_l_spread, self._ln_l_spread = 0, 0.0, 1.0
        self.evaluation_count, self._live_ln_l, self.acceptance_rate = EvaluationCount(), np.empty(0), 1.0

    def _register_page(self, page: EvaluationPage) -> None:
        self._pages.append(page)
        self._buffer, self._buffered_task_names, self._buffered_count = [], [], 0
        if len(ln_l := page.evaluations[:, 1]):
            self.evaluation_count += EvaluationCount(len(ln_l), int(np.count_nonzero(ln_l <= LN_ZERO)))
            # The highest values so far approximate those of the live points.
            self._live_ln_l = np.sort(np.concatenate([self._live_ln_l, ln_l]))[-self._live_points :]
            self.acceptance_rate = max(int(np.count_nonzero(ln_l >= self._live_ln_l[0])), 1) / len(ln_l)
            self._ln_l_spread = float(np.clip(self._live_ln_l[-1] - np.median(self._live_ln_l), 1e-3, 1e5))
            self._max_ln_l_spread = max(self._max_ln_l_spread, self._ln_l_spread)


def _format_page_name(index: int) -> str:
    return f"{StateName.MULTINEST_PAGE_PREFIX} {index}"
