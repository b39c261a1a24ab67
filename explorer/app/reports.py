"""What the dialogs show. All is built as `Text`, so nothing from a file is ever read as markup."""

import math

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tunewright.explorer import words
from tunewright.explorer.app.evaluator import Evaluator
from tunewright.explorer.app.readout import gain
from tunewright.explorer.app.session import Session
from tunewright.explorer.charts import Bar, bars
from tunewright.explorer.literal import literal
from tunewright.ops.templates.knobs import Config, Knob
from tunewright.tuner.logs.record import Record


def comparison(session: Session, evaluator: Evaluator) -> RenderableType:
    """Of the two pins, or of the only one and the config on screen."""
    first, second, *_ = *session.pinned, session.config
    heading = "second pin" if len(session.pinned) > 1 else "on screen"
    table = Table("", "first pin", heading, box=None)
    old = evaluator.result(first)
    new = evaluator.result(second)
    table.add_row("time", _steady_duration(old), _steady_duration(new), style="bold")
    if old and new and max(old.time, new.time) < math.inf:
        table.add_row("speed", words.ratio(1), words.ratio(gain(old, new)), style="bold")
    for name in {**first, **second}:
        left = _setting(first, name)
        right = _setting(second, name)
        if left == right:
            table.add_row(Text(f"  {literal(name)}"), left, right, style="dim")
        else:
            table.add_row(Text(f"≠ {literal(name)}"), left, right, style="yellow")
    return table


def sweep(session: Session, evaluator: Evaluator, knob: Knob) -> RenderableType:
    rows = []
    for option in knob.options:
        marker = "▸ " if option == session.config[knob.name] else ""
        label = marker + words.setting(option)
        record = evaluator.result(session.turned(knob, option))
        if record is None:
            rows.append(Bar(label, 0, "…"))
        elif record.time == math.inf:
            rows.append(Bar(label, 0, literal(record.status)))
        else:
            rows.append(Bar(label, 1 / record.steady_time, words.duration(record.steady_time)))
    caption = Text("A longer bar is faster. The times allow for the machine's drift.", "dim")
    return Group(caption, bars(rows))


def importance(session: Session) -> RenderableType:
    """How much slower each knob's worst value is than its best, each at its own best trial."""
    trials = session.history.fastest()
    rows = []
    for knob in session.knobs:
        if len(knob.options) == 1:
            continue
        source = "measured"
        times = _best_time_of_each_value(knob, trials)
        if len(times) < 2:
            source = "model"
            predicted = (session.predicted(session.turned(knob, each)) for each in knob.options)
            times = [time for time in predicted if time < math.inf]
        if times:
            span = max(times) / min(times)
            rows.append(Bar(literal(knob.name), math.log(span), f"{words.ratio(span)} {source}"))
    rows.sort(key=lambda row: row.length, reverse=True)
    return Group(Text("A knob's worst value against its best.", "dim"), bars(rows))


def python(session: Session) -> str:
    """A script that builds the config on screen."""
    task = session.task
    if task.is_rebuilt_by_text:
        task_line = f"task = tw.Task.parse({str(task)!r})"
    else:
        task_line = f"task = ...  # your own {literal(task)}"
    lines = [
        "import tunewright as tw",
        "",
        task_line,
        "config = {",
        *(f"    {name!r}: {value!r}," for name, value in session.config.items()),
        "}",
        f"kernel = tw.build(task, {session.target.device.spec!r}, config)",
    ]
    return "\n".join(lines)


def _steady_duration(record: Record | None) -> str:
    return words.duration(record.steady_time if record else None)


def _setting(config: Config, name: str) -> Text:
    return Text(words.setting(config[name]) if name in config else "-")


def _best_time_of_each_value(knob: Knob, trials: list[Record]) -> list[float]:
    best: dict[str, float] = {}
    for trial in trials:
        if knob.name in trial.config:
            value = str(trial.config[knob.name])  # a list cannot be a key
            best[value] = min(best.get(value, math.inf), trial.time)
    return list(best.values())
