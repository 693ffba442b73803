"""What every benchmark shares: its flags, its record of trials, fresh processes and tables.

A benchmark of quality is a table of rows, and a function that measures one trial:

    def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
        run = harness.train(trial, options, "bc.gin", env=ROWS[trial.row])
        return {"return": run.summary["return_mean"]}

    options = harness.parser(__doc__, ROWS).parse_args()
    record = harness.complete(measure, harness.trials(options), options)
"""

from benchmarks.harness.flags import Options, parser
from benchmarks.harness.playing import FIRST_SEED, Played, acting, play
from benchmarks.harness.processes import call, last_line, peak_gigabytes, python_cost
from benchmarks.harness.record import Figures, Record, Trial
from benchmarks.harness.schedule import complete, record_of, train, trials
from benchmarks.harness.tables import by_seed, table
from benchmarks.harness.timing import medians

__all__ = [
    "FIRST_SEED",
    "Figures",
    "Options",
    "Played",
    "Record",
    "Trial",
    "acting",
    "by_seed",
    "call",
    "complete",
    "last_line",
    "medians",
    "parser",
    "peak_gigabytes",
    "play",
    "python_cost",
    "record_of",
    "table",
    "train",
    "trials",
]
