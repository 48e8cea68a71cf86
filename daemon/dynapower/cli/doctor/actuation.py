"""`--actuate`: borrows idle GPUs from the daemon, times them, and hands everything back."""

import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dynapower.cli.audited import AuditedGpu, recording
from dynapower.cli.doctor.exercise import Change, Exercise, longest_of
from dynapower.cli.doctor.finding import Finding, fault, named, ok, skipped, warning
from dynapower.cli.doctor.idleness import uuids_with_jobs, why_not_idle
from dynapower.cli.doctor.survey import Survey
from dynapower.errors import DynaPowerError
from dynapower.gpu import cuda
from dynapower.gpu.interface import Gpu, GpuError
from dynapower.node.controls import Controls
from dynapower.policy.config import Config
from dynapower.records import timings
from dynapower.records.audit_who import this_user
from dynapower.records.journal import JOURNAL_FILE, Journal
from dynapower.records.state_dir import StateInUse, holding
from dynapower.text import printable

PAUSE_WITHIN_S = 60.0
# A GPU's processes are read once a second, so the tracing check's own may still be listed.
IDLE_WITHIN_S = 2.0
RESTORE_TRIES = 3

# Ctrl-Z too: a stopped doctor would leave the limit low.
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)
# A daemon in one of these states has let go of the state folder.
_AT_REST = ("paused", "disabled")


def actuate(survey: Survey, listed: str | None) -> list[Finding]:
    """Raises where it cannot begin. Prints nothing, as a blocked pipe would hold up restoring."""
    config = survey.config
    if config is None or not survey.gpus:
        raise DynaPowerError("this needs a valid configuration and a GPU. Mend those faults first")
    wanted = survey.gpus if listed is None else _listed(survey.gpus, listed)
    with_jobs = uuids_with_jobs(survey)
    found: list[Finding] = []
    chosen = _choose(wanted, with_jobs, listed is not None, found)
    if not chosen:
        return found
    by_model: dict[str, list[Change]] = {}
    try:
        with (
            _noting_stops() as stops,
            _borrowed(survey, config.daemon.state_dir, found),
            Journal(config.daemon.state_dir / JOURNAL_FILE) as journal,
            recording(config.daemon.state_dir) as audit,
        ):
            who, why = this_user(), "Timed by `dynapower doctor --actuate`."
            for gpu in chosen:
                _heed(stops)
                audit.note(who, "actuate", gpu.info.uuid, why=why)
                audited = AuditedGpu(gpu, audit, who, why)
                found += _time_one(survey, config, audited, journal, stops, by_model)
    except DynaPowerError as error:
        found.append(fault(f"Measuring stopped: {error}."))
    return found


def _listed(gpus: Sequence[Gpu], listed: str) -> list[Gpu]:
    known = {key: gpu for gpu in gpus for key in (str(gpu.info.index), gpu.info.uuid)}
    items = listed.replace(",", " ").split() or [listed]
    for item in items:
        if item not in known:
            cure = "Give indices or UUIDs from `nvidia-smi -L`"
            raise DynaPowerError(f"--gpus: there is no GPU {printable(item, 60)!r}. {cure}")
    return list(dict.fromkeys(known[item] for item in items))


def _choose(
    wanted: Sequence[Gpu], with_jobs: set[str], is_each_wanted: bool, found: list[Finding]
) -> list[Gpu]:
    """Each GPU that was asked for, or else the first fit one of each model."""
    groups: dict[str, list[Gpu]] = {}
    for gpu in wanted:
        groups.setdefault(gpu.info.uuid if is_each_wanted else gpu.info.name, []).append(gpu)
    chosen, unfit, deadline_s = [], [], time.monotonic() + IDLE_WITHIN_S
    for group in groups.values():
        while all(whys := [_why_unfit(gpu, with_jobs) for gpu in group]):
            if time.monotonic() > deadline_s:
                unfit += [f"{named(g.info)} {why}" for g, why in zip(group, whys, strict=True)]
                break
            time.sleep(0.25)
        else:
            chosen.append(group[whys.index(None)])
    if unfit:
        level = skipped if chosen and not is_each_wanted else fault
        cure = "Choose an idle GPU that has power management."
        found.append(level(f"Not measured: {'; '.join(unfit)}.", cure))
    return chosen


def _why_unfit(gpu: Gpu, with_jobs: set[str]) -> str | None:
    return why_not_idle(gpu, with_jobs) if gpu.info.has_limit_range else "has no power management"


@contextmanager
def _noting_stops() -> Iterator[list[int]]:
    """A signal is acted on between readings, so that none can cut the restoring short."""
    stops: list[int] = []
    before = {n: signal.signal(n, lambda received, _: stops.append(received)) for n in _STOPS}
    try:
        yield stops
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _borrowed(survey: Survey, state_dir: Path, found: list[Finding]) -> Iterator[None]:
    """Holds the state folder. A daemon that has it, and has no job, is paused meanwhile."""
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(state_dir))
        except StateInUse as error:
            client = survey.client(PAUSE_WITHIN_S)
            is_running = survey.daemon_pid is not None
            if not is_running or client.call("GET", "/healthz")["status"] in _AT_REST:
                why = f"another process holds {state_dir}. Wait for it to end"
                raise DynaPowerError(why) from error
            if jobs := [str(job["id"]) for job in client.call("GET", "/v1/jobs")]:
                raise DynaPowerError(
                    f"the daemon has job {', '.join(jobs[:5])}, and pausing it would leave that "
                    "unmanaged. Drain the node, and run this again"
                ) from error
            # First, since a pause whose answer is lost may still have happened.
            stack.callback(_resume, survey, found)
            client.call("POST", "/v1/pause")
            stack.enter_context(holding(state_dir))
        yield


def _resume(survey: Survey, found: list[Finding]) -> None:
    try:
        survey.client(PAUSE_WITHIN_S).call("POST", "/v1/resume")
    except DynaPowerError as error:
        found.append(fault(f"The daemon may still be paused: {error}.", "Run `dynapower resume`."))


def _time_one(
    survey: Survey,
    config: Config,
    gpu: Gpu,
    journal: Journal,
    stops: list[int],
    by_model: dict[str, list[Change]],
) -> list[Finding]:
    name, controls = named(gpu.info), Controls(gpu, journal)
    if controls.has_changes:
        return [fault(f"{name} is still changed from before.", "Run `dynapower-reset` first.")]
    # Time has passed since it was chosen.
    if why := why_not_idle(gpu, uuids_with_jobs(survey)):
        return [fault(f"Not measured: {name} {why}.", "Drain the node, and run this again.")]
    changes, found = [], []
    try:
        changes = _exercise(gpu, controls, config, stops)
    except DynaPowerError as error:
        found.append(fault(f"Gave up on {name}: {error}."))
    finally:
        found += _restore(gpu, controls)
    if changes:
        by_model.setdefault(gpu.info.name, []).extend(changes)
        timing = longest_of(by_model[gpu.info.name])
        found += _describe(gpu, changes, timing)
        try:
            timings.save_timing(config.daemon.state_dir, gpu.info.name, timing)
        except DynaPowerError as error:
            found.append(fault(f"That was not saved: {error}."))
    return found


def _exercise(gpu: Gpu, controls: Controls, config: Config, stops: list[int]) -> list[Change]:
    info, found_w = gpu.info, gpu.read().limit_w
    if found_w is None or info.min_limit_w is None or info.max_limit_w is None:
        raise DynaPowerError("its limit cannot be read. Check `nvidia-smi -q -d POWER`")
    site_w = max(info.min_limit_w, config.site.max_power_limit.watts(info.max_limit_w))
    # Before the load starts: the site's ceiling may be all that its supply can give.
    if site_w < found_w:
        controls.set_limit(site_w, found_w)
    with cuda.heavy_load(info.uuid) as load:

        def wait(seconds: float) -> bool:
            _heed(stops)
            try:
                return load.poll(seconds) is not None
            except GpuError as error:
                cure = "See whether any CUDA program runs on it"
                raise DynaPowerError(f"the load failed: {error}. {cure}") from error

        return Exercise(gpu, controls, min(site_w, found_w), wait).run()


def _heed(stops: list[int]) -> None:
    if stops:
        raise DynaPowerError(f"{signal.Signals(stops[0]).name} came. Run it again")


def _restore(gpu: Gpu, controls: Controls) -> list[Finding]:
    for attempt in range(RESTORE_TRIES):
        time.sleep(attempt)
        try:
            controls.restore()
            return []
        except DynaPowerError as error:
            why = f"{named(gpu.info)} could not be put back: {error}."
    return [fault(why, "It is in the journal: run `dynapower-reset` once the GPU answers.")]


def _describe(gpu: Gpu, changes: list[Change], timing: timings.Timing) -> Iterator[Finding]:
    own, model = longest_of(changes), gpu.info.name
    rows = [
        {key: value if value is None else round(value, 3) for key, value in c._asdict().items()}
        for c in changes
    ]
    yield ok(
        f"{named(gpu.info)}: a limit is set within {own.call_s * 1000:.0f} ms and takes hold "
        f"within {own.longest_s:.2f} s. The governor allows {timing.settle_s:.2f} s on a {model}.",
        rows,
    )
    if timing.settle_s >= timings.LONGEST_SETTLE_S:
        yield warning(
            "That is the most that it can allow, with little margin: a job may overrun its budget.",
            "Give this model's jobs fixed limits, and not slowdown budgets.",
        )
