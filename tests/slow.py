"""Lists the slow tests in slow.txt, so that `pytest -m "not slow"` leaves them out.

pytest --junitxml=times.xml && python -m tests.slow times.xml
"""

import collections
import statistics
import sys
from pathlib import Path
from xml.etree import ElementTree

LIST = Path(__file__).with_name("slow.txt")
# The mean seconds of a function's cases, and of a file's. A file's tests may share trained runs,
# whose cost falls on whichever runs first, so a slow file is left out whole.
_SLOW_FUNCTION, _SLOW_FILE = 0.8, 1.7


def slow_names(report):
    """Returns the slow files, and the slow functions of the others as FILE::FUNCTION."""
    files, functions = collections.defaultdict(list), collections.defaultdict(list)
    for case in ElementTree.parse(report).iter("testcase"):
        file = case.get("classname").replace(".", "/") + ".py"
        function = case.get("name").partition("[")[0].partition("@")[0]
        for times in (files[file], functions[file, function]):
            times.append(float(case.get("time")))
    whole = {file for file, times in files.items() if statistics.mean(times) > _SLOW_FILE}
    return whole | {
        f"{file}::{function}"
        for (file, function), times in functions.items()
        if file not in whole and statistics.mean(times) > _SLOW_FUNCTION
    }


if __name__ == "__main__":
    LIST.write_text("".join(f"{name}\n" for name in sorted(slow_names(sys.argv[1]))))
