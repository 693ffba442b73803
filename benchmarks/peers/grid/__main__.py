"""Runs the grid, and writes its tables beside the JSON file of every seed's figures.

    python -m benchmarks.peers.grid --jobs CORES [--rows PATTERN] [--out docs/grid.json]

With as many jobs as cores, each trial has one core.
"""

from benchmarks import harness
from benchmarks.harness import Trial
from benchmarks.peers.grid import figures, pages
from benchmarks.peers.grid.rows import ROWS
from benchmarks.peers.install import install

_BY_NAME = {row.name: row for row in ROWS}


def measure(trial: Trial, options: harness.Options) -> harness.Figures:
    from benchmarks.peers.grid import measuring, ours, peer

    row = _BY_NAME[trial.row]
    if trial.method == "baselines":
        return measuring.baselines(row, options.data)
    if trial.method == "imitation":
        seconds = figures.usual_seconds(harness.record_of(options), row.name)
        return peer.train(row, trial.seed, options.data, options.python, seconds)
    return ours.train(ours.cloning(row) if trial.method == "tfgail_bc" else row, trial, options)


def _is_cloned(name: str) -> bool:
    return not _BY_NAME[name].state_only and "step_budget" not in _BY_NAME[name].flags


if __name__ == "__main__":
    flags = harness.parser(__doc__, _BY_NAME)
    flags.add_argument("--no_peer", action="store_true")
    options = flags.parse_args()
    options.python = None if options.no_peer else install("imitation")
    wanted = [Trial(row, "baselines", 0) for row in options.rows] + harness.trials(options)
    wanted += [x for x in harness.trials(options, ["tfgail_bc"]) if _is_cloned(x.row)]
    record = harness.complete(measure, wanted, options)
    if options.python:  # The peer gets as long as tfgail took, so it comes second.
        wanted = [x for x in harness.trials(options, ["imitation"]) if _BY_NAME[x.row].has_peer]
        record = harness.complete(measure, wanted, options)
    pages.write(record)
    print(f"The tables are in {options.out.with_suffix('.md')}.")
