"""A simulation of many ranks: the measured tasks of one run, replayed through the real pool and its scheduler.

    python benchmarks/replay.py table --ranks 2 4 16
    python benchmarks/replay.py table --live-points 4096 --pilot 26
    python benchmarks/replay.py class --spectrum LS_1 --scale 1 6.944
    python benchmarks/replay.py table --campaign DIRECTORY --scale 4

`table` times a whole run on one core, from start-up to its last file. `class` samples as a run with CLASS would, but on
the emulator, and charges each evaluation the time of one of a few real calls. Both save their record in OUTPUT.
`--scale` repeats the sampler's tasks and the master's time, as more live points would, or a campaign's runs.

Each map ends at a barrier. The master is charged its own time between maps, and the measured cost of packing each task
and reading its reply. A message takes 0.2 ms. Not simulated: sending the model to each rank, each rank's first loads
of compiled code, contention for memory, and slow nodes. So a short run's figure is an upper bound.
"""

import argparse
import heapq
import json
import pickle
import tempfile
from collections import defaultdict
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from planck import format_status, make_planck_analysis

from knotsky_hpc import Result
from knotsky_hpc.campaign.local import get_shared_pool_threshold
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.parallel import Pool
from knotsky_hpc.foundations.parallel.messages import ReplyMessage, TaskBatchMessage, serialise_message
from knotsky_hpc.foundations.parallel.resources import get_process_cpu_seconds, limit_threads
from knotsky_hpc.model.exact import ExactLikelihood
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.sampling.evidence import estimate_evidence

LADDER = Path(__file__).parents[1] / "examples" / "planck_ladder.toml"
LATENCY_SECONDS = 2e-4
TARGET_EFFICIENCY = 0.7
CLASS_CALL_COUNT = 6


class RecordingPool(Pool):
    """A serial pool that records each map. A cost is a pair: CPU seconds, and the number of evaluations in them."""

    def __init__(self, start_seconds: float) -> None:
        super().__init__(None, 0.0)
        self.maps, self.evaluations, self._last_reading = [], 0, (start_seconds, 0)

    def measure_interval(self) -> tuple[float, int]:
        before, self._last_reading = self._last_reading, (get_process_cpu_seconds(), self.evaluations)
        return self._last_reading[0] - before[0], self._last_reading[1] - before[1]

    def as_completed(self, function, shared, tasks):
        tasks, costs, values, before = list(tasks), [], [], self.measure_interval()
        for task in tasks:
            values.append(function(shared, task))
            costs.append(self.measure_interval())
        reply = serialise_message(ReplyMessage(0, values[0] if tasks else None, None, 0.0))
        self.measure_interval()
        serialise_message(TaskBatchMessage(function, 0, (), list(enumerate(tasks[:1]))))
        pickle.loads(reply)
        self.maps.append(
            {"name": function.__name__, "before": before, "tasks": costs, "message": self.measure_interval()[0]}
        )
        yield from enumerate(values)

    def build_record(self, **fields) -> dict:
        return {
            "maps": [*self.maps, {"name": "the end", "before": self.measure_interval(), "tasks": [], "message": 0}],
            **fields,
        }


def record_emulator_run(spectrum: str, sections: dict) -> dict:
    pool = RecordingPool(start_seconds=0.0)
    with tempfile.TemporaryDirectory() as directory:
        make_planck_analysis(spectrum, **sections).run_on_pool(pool, Path(directory))
    return pool.build_record(calls=[0.0])


def record_class_run(spectrum: str, sections: dict) -> dict:
    run = make_planck_analysis(spectrum, theory={"method": "class"}, **sections)
    problem, pool = make_sampling_problem(run.model, run.settings), RecordingPool(get_process_cpu_seconds())

    def evaluate_and_count(unit):
        pool.evaluations += len(unit)
        return run.model.emulated.compute_ln_l(unit)

    sampler_options = make_sampler_options(run.settings, problem.ndim)
    points = estimate_evidence(
        replace(problem, log_likelihood=evaluate_and_count), sampler_options, CheckpointedExecutor(pool)
    ).nested.unit
    record, calls = pool.build_record(), []
    # From the prior to the peak. The first call loads CLASS, and is not counted.
    for unit in points[np.linspace(0, len(points) - 1, CLASS_CALL_COUNT + 1).astype(int)]:
        pool.measure_interval()
        problem(unit[None])
        calls.append(pool.measure_interval()[0])
    return record | {"calls": calls[1:]}


class SimulatedTransport:
    """A `WorkerTransport` on a simulated clock. Each task is its duration in seconds."""

    master_has_core = True

    def __init__(self, ranks: int) -> None:
        self.worker_count, self.startup_seconds = ranks - 1, [0.0] * (ranks - 1)
        self.now, self.message_seconds, self._idle_times, self._replies = 0.0, 0.0, [0.0] * (ranks - 1), []

    def send_message(self, worker: int, message: bytes) -> None:
        for index, seconds in getattr(pickle.loads(message), "tasks", ()):
            self.now += self.message_seconds
            self._idle_times[worker] = (
                max(self._idle_times[worker], self.now + LATENCY_SECONDS) + self.message_seconds + seconds
            )
            heapq.heappush(self._replies, (self._idle_times[worker] + LATENCY_SECONDS, worker, index))

    def flush_messages(self, workers) -> None:
        pass

    def poll_replies(self, wait: bool):
        if wait:
            self.now = max(self.now, self._replies[0][0])
        arrived = []
        while self._replies and self._replies[0][0] <= self.now:
            _, worker, index = heapq.heappop(self._replies)
            arrived.append((worker, pickle.dumps(ReplyMessage(index, 0.0, None, 0.0))))
        return [worker for worker, _ in arrived], arrived


def get_task_seconds(_shared: None, seconds: float) -> float:
    return seconds


def simulate_ranks(record: dict, ranks: int, scale: float) -> dict[str, np.ndarray]:
    """Return, by mapped function, the counts of maps and tasks, and the serial, task and wall seconds."""
    transport, rng, calls = SimulatedTransport(ranks), np.random.default_rng(0), np.array(record["calls"])
    pool, profile = Pool(transport, 0.0), defaultdict(lambda: np.zeros(5))

    def draw_seconds(cost) -> float:
        return cost[0] + rng.multinomial(cost[1], np.full(len(calls), 1 / len(calls))) @ calls

    for recorded_map in record["maps"]:
        # Verification does not grow with the live points.
        factor = 1 if recorded_map["name"] == ExactLikelihood.evaluate.__name__ else scale
        tasks = [
            draw_seconds(cost)
            for cost in islice(cycle(recorded_map["tasks"]), round(factor * len(recorded_map["tasks"])))
        ]
        serial, start, transport.message_seconds = (
            factor * draw_seconds(recorded_map["before"]),
            transport.now,
            recorded_map["message"],
        )
        for _, master_seconds in pool.as_completed(get_task_seconds, None, tasks):
            transport.now += master_seconds
        profile[recorded_map["name"]] += 1, len(tasks), serial, sum(tasks), transport.now - start
    return profile


def print_campaign_efficiency(directory: Path, profile: dict[str, np.ndarray], ranks: int, scale: float) -> None:
    """Simulate one run on each rank at a time. The last runs share the pool, with the recorded run's speed-up."""
    runs = [Result.load(path.parent).cpu_seconds for path in sorted(directory.glob("runs/*/result.json"))]
    runs, (_, _, serial, work, wall) = np.repeat(runs, round(scale)).tolist(), sum(profile.values())
    ends, shared_pool_threshold = (
        [0.0] * ranks,
        get_shared_pool_threshold(list(Plan.from_toml(LADDER, {}).tasks.values()), ranks),
    )
    for seconds in runs:
        heapq.heappush(ends, heapq.heappop(ends) + seconds)
    switch_time = sorted(ends)[-shared_pool_threshold - 1]
    seconds = switch_time + sum(max(end - switch_time, 0) for end in ends) * (serial + wall) / (serial + work)
    efficiency = sum(runs) / ranks / seconds
    print(f"{len(runs)} runs on {ranks} ranks: {seconds:.0f} s; efficiency {efficiency:.0%}", end=" ")
    print(format_status(efficiency >= TARGET_EFFICIENCY), "(simulated)")


def print_profile(profile: dict[str, np.ndarray], ranks: int, scale: float) -> None:
    _, _, serial, work, wall = sum(profile.values())
    efficiency = (serial + work) / ranks / (serial + wall)
    print(
        f"\n{ranks} ranks, {scale:g} times the live points: {serial + wall:,.1f} s against {serial + work:,.1f} s",
        end="",
    )
    print(f" on one; efficiency {efficiency:.0%} {format_status(efficiency >= TARGET_EFFICIENCY)} (simulated)\n")
    print("| map | maps | tasks in each | master alone before them, s | work, s | wall, s | ranks busy |")
    print("|---" * 7 + "|")
    for name, (maps, tasks, serial, work, wall) in profile.items():
        busy = f"{work / wall / ranks:.0%}" if wall else ""
        print(f"| {name} | {maps:.0f} | {tasks / maps:.0f} | {serial:,.2f} | {work:,.2f} | {wall:,.2f} | {busy} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("theory", choices=["table", "class"])
    parser.add_argument("-o", "--output", type=Path, default=Path("out/benchmarks/replay"))
    parser.add_argument("--spectrum", default="LS_3")
    parser.add_argument("--ranks", type=int, nargs="+", help="by default 16 with the emulator, and 500 with CLASS")
    parser.add_argument("--scale", type=float, nargs="+", default=[1])
    parser.add_argument("--live-points", type=int)
    parser.add_argument("--pilot", type=int, default=16)
    parser.add_argument("--campaign", type=Path, help="a finished campaign, whose runs' CPU times are replayed")
    arguments = parser.parse_args()
    path = (
        arguments.output
        / f"{arguments.theory}-{arguments.spectrum}-{arguments.live_points or 'default'}-{arguments.pilot}.json"
    )
    sections = {"sampler": {"live_points": arguments.live_points}, "verification": {"pilot": arguments.pilot}}
    if not path.exists():
        with limit_threads():
            record = (record_emulator_run if arguments.theory == "table" else record_class_run)(
                arguments.spectrum, sections
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(record))
    record = json.loads(path.read_text())
    for ranks in arguments.ranks or [16 if arguments.theory == "table" else 500]:
        for scale in arguments.scale:
            if arguments.campaign:
                print_campaign_efficiency(arguments.campaign, simulate_ranks(record, ranks, 1), ranks, scale)
            else:
                print_profile(simulate_ranks(record, ranks, scale), ranks, scale)


if __name__ == "__main__":
    main()
