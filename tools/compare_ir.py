"""Show which kernels two commits compile differently, so that a refactoring can prove itself.

    python tools/compare_ir.py HEAD           the working tree against a commit
    python tools/compare_ir.py main~3 main    two commits

Each side runs its own copy of this file, over the benchmark suites and tools/workloads.txt, with
the default and some sampled configs on each target. It exits with 1 if anything differs.
"""

import argparse
import difflib
import json
import os
import subprocess
import sys
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
TARGETS = [
    "cpu:avx2,threads=4",
    "cpu:avx512-vnni,threads=2",
    "cpu:neon-dotprod,threads=8",
    "cuda:sm_80",
]
PARTS = ["config", "ir", "features"]


def workloads(only):
    from tunewright.tuner.tasks.workload import read_suite

    files = [*sorted(ROOT.glob("benchmarks/*.txt")), ROOT / "tools/workloads.txt"]
    found = dict.fromkeys(workload for file in files for _, workload in read_suite(file))
    return [workload for workload in found if only in workload]


def emit(only, samples):
    """Print a JSON line for each kernel."""
    import numpy as np

    from tunewright.compiler.backends.registry import as_target
    from tunewright.tuner.costs.prior import features
    from tunewright.tuner.tasks.task import Task

    for workload in workloads(only):
        task = Task.parse(workload)
        for name in TARGETS:
            target = as_target(name)
            space = task.space(target)
            generator = np.random.default_rng(zlib.crc32(f"{workload} {name}".encode()))
            configs = [space.default, *(space.sample(generator) for _ in range(samples))]
            for number, config in enumerate(configs):
                schedule = task.schedule(config, target)
                kernel = {
                    "name": f"{workload} on {name}, {f'sample {number}' if number else 'default'}",
                    "config": json.dumps(config, indent=0),
                    "ir": target.llvm_ir(schedule),
                    "features": "\n".join(f"{x:.6g}" for x in features(schedule, target)),
                }
                print(json.dumps(kernel))


def start(commit, folder, options):
    """A process that lists the kernels of a commit, or of the working tree, into a file."""
    folder.mkdir()
    tree = ROOT
    if commit:
        tree = folder
        archive = subprocess.run(
            ["git", "archive", commit], cwd=ROOT, check=True, stdout=subprocess.PIPE
        )
        subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    command = [sys.executable, tree / "tools/compare_ir.py", "--emit"]
    command += ["--only", options.only, "--samples", str(options.samples)]
    # typings/ links a tree's folders together under the package's name.
    environment = os.environ | {"PYTHONPATH": str(tree / "typings")}
    with (folder / "kernels.jsonl").open("w") as listing:
        return subprocess.Popen(command, env=environment, stdout=listing)


def kernels_of(commits, options):
    with tempfile.TemporaryDirectory() as temporary:
        folders = [Path(temporary, side) for side in ("old", "new")]
        processes = [start(commit, folder, options) for commit, folder in zip(commits, folders)]
        if any([process.wait() for process in processes]):  # noqa: C419 - wait for both
            sys.exit(2)
        listings = [(folder / "kernels.jsonl").read_text().splitlines() for folder in folders]
    return [{kernel["name"]: kernel for kernel in map(json.loads, lines)} for lines in listings]


def report(old, new, most_shown):
    """Returns whether the two sides agree."""
    shared = [name for name in old if name in new]
    differing = defaultdict(list)
    for name in shared:
        for part in PARTS:
            if old[name][part] != new[name][part]:
                differing[part].append(name)
    for part, names in differing.items():
        print(f"{len(names)} differ in their {part}:", *names, sep="\n  ")
        for name in names[:most_shown]:
            sides = (side[name][part].splitlines() for side in (old, new))
            print(*difflib.unified_diff(*sides, name, name, lineterm="", n=1), sep="\n")
    changed = {name for names in differing.values() for name in names}
    print(f"{len(shared) - len(changed)} of {len(shared)} kernels are the same")
    return bool(shared) and not changed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old", nargs="?", default="HEAD")
    parser.add_argument("new", nargs="?", help="the working tree, if it is left out")
    parser.add_argument("--only", default="", help="the workloads that hold this text")
    parser.add_argument("--samples", type=int, default=2, help="configs besides the default")
    parser.add_argument("--show", type=int, default=0, help="print this many of the differences")
    parser.add_argument("--emit", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.emit:
        emit(options.only, options.samples)
    elif not report(*kernels_of([options.old, options.new], options), options.show):
        sys.exit(1)


if __name__ == "__main__":
    main()
