"""Turns a copy of the sources into a later release, which differs as a real one would."""

VERSION = "99.0.0"
PACKAGE = "daemon/dynapower"
# In each file, the second text goes after the first.
_ADDITIONS = [
    (f"{PACKAGE}/policy/schema.py", "class Policy(Rule):\n", "    lowest_clock: int = 0\n"),
    (f"{PACKAGE}/policy/schema.py", "class Global(Section):\n", "    grid_zone: str = ''\n"),
    (f"{PACKAGE}/node/job.py", "    is_settled: bool = True\n", "    take_ups: int = 0\n"),
    (
        f"{PACKAGE}/node/job.py",
        "    def move_to_clock(self, booted_s: float) -> None:\n",
        "        self.take_ups += 1\n",
    ),
    (f"{PACKAGE}/node/tenancy.py", "Hold = Literal[", "'handover', "),
    (
        f"{PACKAGE}/node/tenancy.py",
        "self._held_s = dict(earlier.held_s)\n",
        "        self._held_s['handover'] = self._held_s.get('handover', 0.0) + absent_s\n",
    ),
    (f"{PACKAGE}/node/summary.py", "_HELD: dict[Hold, str] = {", "'handover': 'Handed over.',"),
    (f"{PACKAGE}/cli/hook.py", "    job = {", "'reservation': 'night',"),
    (f"{PACKAGE}/cli/injection.py", "    task = {", "'licences': ['vasp'],"),
    (f"{PACKAGE}/api/lifecycle.py", '{"environment": environment,', "'advice': {'a': 1},"),
    ("slurm/spank/step.c", "call.facts = (char *[]){", '"tasks=1", '),
    (
        "daemon/probe/report.c",
        "batch.lost += was_unsent[device];\n",
        "struct wire_header news = wire_header((enum wire_kind)77);\n"
        'if (channel_is_alive()) channel_send(&news, sizeof news, "copies", 6);\n',
    ),
]


def edit(sources):
    for name, anchor, addition in _ADDITIONS:
        text = (sources / name).read_text()
        assert text.count(anchor) == 1, f"{name} has changed: find a new place for {addition!r}"
        (sources / name).write_text(text.replace(anchor, anchor + addition))
