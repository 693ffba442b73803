import signal
import subprocess
import sys
import time

import pytest

from tests.helpers import ROOT
from tfgail.runtime import interrupts

# Like a TensorFlow call, key derivation is native code during which no Python handler runs.
PROGRAM = """
import hashlib, sys, time
from tfgail.runtime import interrupts
interrupts.install_handlers()
with interrupts.acknowledged("Saving."):
    try:
        with interrupts.uninterrupted():
            print(flush=True)
            hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1) if sys.argv[1:] else sys.stdin.read()
    except KeyboardInterrupt:
        time.sleep(0.3)
        print("saved")
"""


def start(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", PROGRAM, *arguments]
    process = subprocess.Popen(command, cwd=ROOT, text=True, **pipes)
    process.stdout.readline()
    return process


@pytest.mark.parametrize("first", interrupts.SIGNALS)
def test_a_signal_is_answered_during_a_native_call_and_a_second_ends_it(first):
    with start("native") as process:
        try:
            process.send_signal(first)
            assert "Saving." in process.stderr.readline() + process.stderr.readline()
            time.sleep(0.2)
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130 and "last checkpoint" in process.stderr.read()
        finally:
            process.kill()


def test_a_deferred_signal_is_not_counted_twice():
    with start() as process:
        process.send_signal(signal.SIGTERM)
        time.sleep(0.2)
        assert process.communicate(timeout=30)[0] == "saved\n" and process.returncode == 0


def test_a_programs_own_handler_gets_the_signal_after_the_critical_section():
    events = []
    previous = signal.signal(signal.SIGTERM, lambda *_: events.append("handled"))
    try:
        with interrupts.acknowledged("Saving."), interrupts.uninterrupted():
            signal.raise_signal(signal.SIGTERM)
            events.append("finished")
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert events == ["finished", "handled"]
