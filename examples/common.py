"""What the examples share: their options, and a progress bar that shows the mean return."""

import argparse
import csv
import statistics
from pathlib import Path

from rich.progress import Progress, TextColumn

from gymvec_compat.wrappers import RecordEpisodeStatistics

STEPS_BETWEEN_POINTS = 50


def parse_arguments(description, argv, steps):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--task", default="Isaac-Cartpole-Direct")
    parser.add_argument("--num-envs", type=int, default=256)
    parser.add_argument("--steps", type=int, default=steps, help="steps of the whole batch")
    parser.add_argument("--device", help="default: the task's, or cpu where there is no CUDA")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("outputs"), help="where files go")
    arguments = parser.parse_args(argv)
    if min(arguments.num_envs, arguments.steps) < 1:
        parser.error("--num-envs and --steps must be 1 or more")
    arguments.output.mkdir(parents=True, exist_ok=True)
    return arguments


class ShowProgress(RecordEpisodeStatistics):
    """Counts steps on a bar, and writes the learning curve to ``<output>/<name>.csv`` on close.

    The mean is over the latest episodes, as many as there are rows, with exploration on.
    """

    def __init__(self, env, name, arguments, hidden=False):
        super().__init__(env, buffer_length=env.num_envs)
        self._path = None if hidden else arguments.output / f"{name}.csv"
        self._steps, self._curve = 0, []
        columns = (*Progress.get_default_columns(), TextColumn("{task.fields[result]}"))
        self._bar = Progress(*columns, disable=hidden)
        self._task = self._bar.add_task(name, total=arguments.steps, result="")

    def step(self, actions):
        if not self._steps:
            self._bar.start()
        result = super().step(actions)
        self._steps += 1
        self._bar.advance(self._task)
        if self._steps % STEPS_BETWEEN_POINTS == 0:
            self._add_point()
        return result

    def close(self, **kwargs):
        if self._path and not self.closed:
            if self._steps % STEPS_BETWEEN_POINTS:
                self._add_point()
            self._bar.stop()
            with self._path.open("w", newline="") as file:
                csv.writer(file).writerows([("transitions", "mean_return"), *self._curve])
        super().close(**kwargs)

    def _add_point(self):
        if self.return_queue:
            mean = statistics.fmean(self.return_queue)
            self._curve.append((self._steps * self.num_envs, round(mean, 3)))
            self._bar.update(self._task, result=f"mean return {mean:.2f}")
