"""The figures that the checks measure. They are reported, and never asserted."""

import json
import platform
import statistics
import time

from dynapower import __version__
from tests.gpu.settings import IS_REHEARSAL, REPEATS, REPORT, RUN_S, SOAK_S


class Report:
    def __init__(self):
        # Set once a GPU has been found.
        self.hardware = None
        self.checks = {}

    def entry(self, check):
        return self.checks.setdefault(check, {})

    def write(self):
        content = {
            "source": "stand-ins" if IS_REHEARSAL else "real GPU",
            **self.hardware,
            "machine": platform.machine(),
            "dynapower": __version__,
            "date": time.strftime("%Y-%m-%d"),
            "settings": {"run_s": RUN_S, "repeats": REPEATS, "soak_s": SOAK_S},
            "checks": self.checks,
        }
        REPORT.parent.mkdir(parents=True, exist_ok=True)
        REPORT.write_text(json.dumps(content, indent=2) + "\n")

    def lines(self):
        source = "the stand-ins, not from a GPU" if IS_REHEARSAL else "a real GPU"
        yield f"Figures from {source}. {_listed(self.hardware)}"
        for check, entry in self.checks.items():
            if figures := entry.get("figures"):
                yield f"{check} ({entry.get('outcome')})"
                yield f"    {_listed(figures)}"
        yield f"Written to {REPORT}"


def overhead(untraced, traced, launches_per_unit=1):
    """From runs that took turns. The spread of the untraced ones shows what is only noise."""
    plain_s, probed_s = ([run.taken_s / run.done for run in runs] for runs in (untraced, traced))
    base_s = statistics.median(plain_s)
    extra_s = statistics.median(probed_s) - base_s
    return {
        "slowdown": extra_s / base_s,
        "untraced_spread": (max(plain_s) - min(plain_s)) / base_s,
        "untraced_launches_per_s": launches_per_unit / base_s,
        "cost_per_launch_s": extra_s / launches_per_unit,
    }


def _listed(figures):
    return ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in figures.items()
    )
