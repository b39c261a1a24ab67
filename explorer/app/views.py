"""What the panes show. All is built as `Text`, so nothing from a file is ever read as markup."""

import difflib
import math
import re
from collections import defaultdict
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tunewright.explorer import words
from tunewright.explorer.app.diagnosis import diagnose
from tunewright.explorer.app.evaluator import Evaluator
from tunewright.explorer.app.session import Session
from tunewright.explorer.charts import bar, bars
from tunewright.explorer.literal import literal
from tunewright.ops.templates.knobs import Config, Knob
from tunewright.tuner.logs.record import Record, config_key

_LOOP_STYLES = {
    r" in parallel\(| in blockIdx": "bold magenta",
    r" in threadIdx": "bold blue",
    r" in vector\(": "bold green",
    r" in unrolled\(": "yellow",
    r"^\s*for ": "cyan",
    r"^# |^\s*if |^\s*[\w.]+: ": "dim",
}
_LONGEST_LINE = 300


def plain(text: str) -> Text:
    return Text("\n".join(literal(line.expandtabs()) for line in text.splitlines()), no_wrap=True)


def loop_lines(text: str, before: str) -> tuple[Text, int | None]:
    """With a mark beside each line that differs from before, and the line to bring into sight."""
    lines = [line[:_LONGEST_LINE] for line in text.splitlines()]
    old = [line[:_LONGEST_LINE] for line in (before or text).splitlines()]
    blocks = difflib.SequenceMatcher(None, old, lines, autojunk=False).get_matching_blocks()
    changed = set(range(len(lines))).difference(
        *(range(block.b, block.b + block.size) for block in blocks)
    )
    shown = Text(no_wrap=True)
    for number, line in enumerate(lines):
        style = next(
            (style for pattern, style in _LOOP_STYLES.items() if re.search(pattern, line)), ""
        )
        shown.append("\n" * bool(number) + ("▌" if number in changed else " "), "bold red")
        shown.append(literal(line), style)
    # The stages that run in bind are not timed, so they are of less interest.
    timed = next((number for number, line in enumerate(lines) if line == "# in each call"), 0)
    return shown, min(
        (number for number in changed if number > timed),
        default=timed + 2 if timed and not before else None,
    )


def readout(session: Session, evaluator: Evaluator) -> Text:
    record, task = evaluator.results.get(config_key(session.config)), session.task
    is_simulated = session.target.is_simulated
    model = "" if is_simulated else f"  model {words.duration(session.predicted(session.config))}"
    if record is None:
        return Text.assemble(("timing…", "bold"), (model, "dim"), "\n")
    if record.time == math.inf:
        return Text(literal(f"{record.status}: {record.detail}"), "bold red")
    default, best = (
        evaluator.results.get(config_key(session.history.default)),
        session.history.winner,
    )
    spread = f" ±{record.spread / 2:.0%}" if record.spread is not None else ""
    line = Text.assemble((words.duration(record.time), "bold"), spread, "  ")
    line.append("in the simulator" if is_simulated else words.rate(task, record.time), "bold green")
    for name, other in (("default", default), ("best", best)):
        if other and other.time < math.inf:
            line.append(
                f"  {words.ratio(1 if other.config == record.config else _gain(other, record))} "
                f"{name}"
            )
    return Text.assemble(line, (model, "dim"), "\n", _roofline(session, record, evaluator.ceilings))


def why(session: Session, assembly: str) -> RenderableType:
    parts: list[RenderableType] = []
    for heading, remarks in diagnose(session.schedule(session.config), session.target, assembly):
        rows = Table.grid(padding=(0, 1))
        for text, is_fault in sorted(remarks, key=lambda remark: not remark.is_fault):
            rows.add_row(
                Text("!" if is_fault else "·", "bold red" if is_fault else "dim"),
                Text(text, "" if is_fault else "dim"),
            )
        parts += [Text(literal(heading), "bold"), rows]
    return Group(*parts)


def comparison(session: Session, evaluator: Evaluator) -> RenderableType:
    configs = [*session.pinned, session.config][:2]
    records = [evaluator.results.get(config_key(config)) for config in configs]
    table = Table(
        "", "first pin", "second pin" if len(session.pinned) > 1 else "on screen", box=None
    )
    table.add_row(
        "time",
        *(words.duration(record.steady_time if record else None) for record in records),
        style="bold",
    )
    if records[0] and records[1] and max(records[0].time, records[1].time) < math.inf:
        table.add_row(
            "speed", words.ratio(1), words.ratio(_gain(records[0], records[1])), style="bold"
        )
    for name in {**configs[0], **configs[1]}:
        values = [
            Text(words.setting(config[name]) if name in config else "-") for config in configs
        ]
        differs = values[0] != values[1]
        table.add_row(
            Text(f"{'≠' if differs else ' '} {literal(name)}"),
            *values,
            style="yellow" if differs else "dim",
        )
    return table


def sweep(session: Session, evaluator: Evaluator, knob: Knob) -> RenderableType:
    records = [
        evaluator.results.get(config_key(session.turned(knob, option))) for option in knob.options
    ]
    rows = []
    for option, record in zip(knob.options, records):
        label = f"{'▸ ' * (option == session.config[knob.name])}{words.setting(option)}"
        note = words.duration(record.steady_time) if record else "…"
        if record and record.time == math.inf:
            note = literal(record.status)
        rows.append((label, 1 / record.steady_time if record else 0, note))
    return Group(
        Text("A longer bar is faster. The times allow for the machine's drift.", "dim"), bars(rows)
    )


def importance(session: Session) -> RenderableType:
    """How much slower each knob's worst value is than its best, each at its own best trial."""
    trials, rows = session.history.fastest(), []
    for knob in (knob for knob in session.knobs if len(knob.options) > 1):
        measured: dict[str, float] = defaultdict(lambda: math.inf)
        for trial in (trial for trial in trials if knob.name in trial.config):
            key = str(trial.config[knob.name])
            measured[key] = min(measured[key], trial.time)
        source, times = "measured", list(measured.values())
        if len(times) < 2:
            source, times = (
                "model",
                [session.predicted(session.turned(knob, option)) for option in knob.options],
            )
        if times := [time for time in times if time < math.inf]:
            rows.append(
                (
                    literal(knob.name),
                    math.log(max(times) / min(times)),
                    f"{words.ratio(max(times) / min(times))} {source}",
                )
            )
    return Group(
        Text("A knob's worst value against its best.", "dim"),
        bars(sorted(rows, key=lambda row: -row[1])),
    )


def python(session: Session) -> str:
    task, target = session.task, session.target.device
    built = (
        f"task = tw.Task.parse({str(task)!r})"
        if task.is_rebuilt_by_text
        else f"task = ...  # your own {literal(task)}"
    )
    settings = "".join(f"    {name!r}: {value!r},\n" for name, value in session.config.items())
    return (
        f"import tunewright as tw\n\n{built}\nconfig = {{\n{settings}}}\nkernel = tw.build(task, "
        f"{target.spec!r}, config)"
    )


def differences(config: Config, default: Config) -> str:
    changed = {name: value for name, value in config.items() if default.get(name) != value}
    return words.settings(changed) if changed else "the default"


def leaderboard(records: Sequence[Record]) -> list[Record]:
    """The latest record of each config: the fastest first, and the failures last."""
    return sorted(
        {config_key(record.config): record for record in records}.values(),
        key=lambda record: record.time,
    )


def _gain(old: Record, new: Record) -> float:
    is_paced = old.run == new.run and old.pace and new.pace
    return old.steady_time / new.steady_time if is_paced else old.time / new.time


def _roofline(session: Session, record: Record, ceilings: dict[str, float] | None) -> Text:
    if not ceilings:
        return Text()
    operations, moved = session.task.graph.operations, max(session.task.signature.nbytes, 1)
    floors = {"compute": operations / ceilings["compute"], "memory": moved / ceilings["memory"]}
    roof = max(floors, key=floors.__getitem__)
    share, unit = floors[roof] / record.time, "GFLOP/s" if roof == "compute" else "GB/s"
    text = (
        f" {share:.0%} of the {roof} roof, {words.figure(ceilings[roof] / 1e9)} {unit}, "
        f"at {operations / moved:.3g} FLOP/byte"
    )
    return Text.assemble("▕", (bar(share, 12), "green"), "▏", text)
