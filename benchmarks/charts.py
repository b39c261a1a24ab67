"""The charts of docs/performance.md."""

import textwrap

from matplotlib import pyplot, ticker

COLOURS = {"xgboost": "#1b6ca8", "random": "#c8553d"}
pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}


def speed_chart(ratios, path):
    """`ratios` has, by workload, the fastest peer's time over ours."""
    figure, axes = pyplot.subplots(figsize=(9, 0.25 * len(ratios) + 0.8), layout="constrained")
    labels = [_label(workload) for workload in ratios]
    lengths = [ratio - 1 for ratio in ratios.values()]
    bars = axes.barh(labels, lengths, left=1, color=COLOURS["xgboost"])
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="speed over the fastest library's", ylim=(len(ratios), -1))
    axes.set_xlim(min(0.7, 0.8 * min(ratios.values())), 1.3 * max(ratios.values()))
    axes.xaxis.set_major_locator(ticker.LogLocator(2))
    axes.xaxis.set(major_formatter="{x:g}x", minor_locator=ticker.NullLocator())
    _save(figure, path)


def convergence_chart(curves, trials, path):
    """`curves` has, by family and strategy, the speed after each number of trials."""
    figure, _ = pyplot.subplots(1, len(curves), sharey=True, figsize=(9, 3), layout="constrained")
    for axes, (family, found) in zip(figure.axes, curves.items()):
        for name, speeds in found.items():
            axes.plot(trials[name], speeds, marker="o", label=name, color=COLOURS[name])
        axes.set(title=family, xscale="log", xlabel="trials", ylabel="share of the best speed")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.legend(frameon=False)
    _save(figure, path)


def _label(workload):
    short = workload.replace("nn.", "").replace("f32", "").replace("const", "")
    return textwrap.shorten(short, 70, placeholder=" …")


def _save(figure, path):
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
