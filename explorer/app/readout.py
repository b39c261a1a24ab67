"""The two lines that tell the speed of the config on screen."""

import math

from rich.text import Text

from tunewright.explorer import words
from tunewright.explorer.app.evaluator import Evaluator
from tunewright.explorer.app.session import Session
from tunewright.explorer.charts import bar
from tunewright.explorer.literal import literal
from tunewright.tuner.logs.record import Record
from tunewright.tuner.tasks.task import Task

_ROOF_BAR_WIDTH = 12


def readout(session: Session, evaluator: Evaluator) -> Text:
    record = evaluator.result(session.config)
    if record is None:
        return Text.assemble(("timing…", "bold"), _prediction(session), "\n")
    if record.time == math.inf:
        return Text(literal(f"{record.status}: {record.detail}"), "bold red")
    line = _speed(session, record)
    rivals = {"default": evaluator.result(session.history.default), "best": session.history.winner}
    for name, rival in rivals.items():
        if rival and rival.time < math.inf:
            speedup = 1 if rival.config == record.config else gain(rival, record)
            line.append(f"  {words.ratio(speedup)} {name}")
    ceilings = evaluator.ceilings
    roofline = _roofline(session.task, record.time, ceilings) if ceilings else Text()
    return Text.assemble(line, _prediction(session), "\n", roofline)


def gain(old: Record, new: Record) -> float:
    """Paces can be compared only within one run."""
    if old.run == new.run and old.pace and new.pace:
        return old.steady_time / new.steady_time
    return old.time / new.time


def _speed(session: Session, record: Record) -> Text:
    spread = "" if record.spread is None else f" ±{record.spread / 2:.0%}"
    if session.target.is_simulated:
        rate = "in the simulator"
    else:
        rate = words.rate(session.task, record.time)
    return Text.assemble((words.duration(record.time), "bold"), spread, "  ", (rate, "bold green"))


def _prediction(session: Session) -> Text:
    if session.target.is_simulated:
        return Text()
    return Text(f"  model {words.duration(session.predicted(session.config))}", "dim")


def _roofline(task: Task, seconds: float, ceilings: dict[str, float]) -> Text:
    operations = task.graph.operations
    moved = max(task.signature.nbytes, 1)
    least_seconds = {
        "compute": operations / ceilings["compute"],
        "memory": moved / ceilings["memory"],
    }
    roof = max(least_seconds, key=lambda name: least_seconds[name])
    share = least_seconds[roof] / seconds
    unit = "GFLOP/s" if roof == "compute" else "GB/s"
    text = (
        f" {share:.0%} of the {roof} roof, {words.figure(ceilings[roof] / 1e9)} {unit}, "
        f"at {operations / moved:.3g} FLOP/byte"
    )
    return Text.assemble("▕", (bar(share, _ROOF_BAR_WIDTH), "green"), "▏", text)
