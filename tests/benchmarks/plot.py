"""Draws saving against slowdown, for the README."""

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

STYLES = {
    "governor": ("DynaPower", "o-", "#0b7a53"),
    "oracle": ("Best limit in hindsight", "s--", "#555555"),
    "zeus": ("Zeus (reimplemented)", "^-", "#c2620a"),
    "depo": ("DEPO (reimplemented; takes no budget)", "D", "#7a3fb0"),
    "static:200": ("200 W for every job", "X", "#b3261e"),
}


def draw(scores, curves, path):
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fixed"})
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, figure_of in zip(panels, ("slowdown", "worst_slowdown"), strict=True):
        for controller, (label, style, colour) in STYLES.items():
            own = [total for case, total in scores.items() if case.controller == controller]
            slowdowns = [getattr(total, figure_of) for total in own]
            axes.plot(slowdowns, [total.saving for total in own], style, color=colour, label=label)
        axes.grid(alpha=0.3)
    mean, worst = panels
    mean.set(xlabel="Mean slowdown", ylabel="Mean GPU energy saved", xlim=0, ylim=0)
    worst.set(xlabel="Slowdown of the worst-hit job", xscale="log")
    worst.set_xticks([0.02, 0.05, 0.1, 0.2, 0.5, 1])
    worst.minorticks_off()
    for axis in (mean.xaxis, mean.yaxis, worst.xaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    mean.yaxis.set_major_locator(matplotlib.ticker.MultipleLocator(0.02))
    mean.xaxis.set_major_locator(matplotlib.ticker.MultipleLocator(0.02))
    mean.legend(fontsize=8, loc="lower right")
    figure.suptitle(f"Simulated: {curves} one-hour jobs, at budgets of 2%, 5% and 10%")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
