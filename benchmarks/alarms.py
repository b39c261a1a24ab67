"""How often `check` raises a false alarm, and how often it misses a kernel that is 1.5x slower."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import msgspec
from tables import header, row

import tunewright as tw
from tunewright.tuner.logs.best import Leaderboards
from tunewright.tuner.measuring.regression import Checker, Verdict

WORKLOADS = [
    "nn.dense(f32[256,512], const(f32[768,512]))",
    "sum(f32[4096,4096], axis=0)",
    "nn.softmax(f32[256,128])",
]
NEIGHBOURS = {
    "arithmetic": "while True: pass",
    "memory": "a = bytearray(2**27)\nwhile True: b = bytes(a)",
}


@contextmanager
def beside(program):
    neighbour = subprocess.Popen([sys.executable, "-c", program])
    try:
        yield
    finally:
        neighbour.kill()
        neighbour.wait()


def report(case, records, runs):
    with Checker() as checker:
        findings = [checker.check(record) for _ in range(runs) for record in records]
    assert {finding.verdict for finding in findings} <= {Verdict.OK, Verdict.SLOWER}
    alarms = [finding.verdict for finding in findings].count(Verdict.SLOWER)
    ratios = [finding.slowdown for finding in findings]
    row(case, runs, f"{alarms} of {len(findings)}", f"{min(ratios):.2f} to {max(ratios):.2f}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "trials.jsonl")
        for workload in WORKLOADS:
            tw.tune(workload, seconds=5, log=log)
        records = Leaderboards.read([log]).winners()
    header("Case", "Runs", "Kernels called slower", "Time over the allowed-for logged time")
    report("Unchanged", records, runs=30)
    for name, program in NEIGHBOURS.items():
        with beside(program):
            report(f"Unchanged, beside a process busy with {name}", records, runs=10)
    # To the checker, a log that was 1.5x faster is the same as a kernel that is now 1.5x slower.
    planted = [msgspec.structs.replace(record, seconds=record.seconds / 1.5) for record in records]
    report("1.5x slower", planted, runs=10)


if __name__ == "__main__":
    main()
