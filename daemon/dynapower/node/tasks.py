"""What a job's tasks say of it as they start, and what follows from that."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dynapower.node.choosing import may_be_traced, reconsider
from dynapower.node.job import Job
from dynapower.node.placement import Placement
from dynapower.policy.config import Config


@dataclass(frozen=True)
class Task:
    work: str = ""
    application: str = ""
    may_trace: bool = True
    # Another tool is named in CUDA_INJECTION64_PATH.
    has_other_tool: bool = False
    # It was started with --gpu-freq.
    sets_clocks: bool = False
    # What its own tracer costs, if that is not the probe.
    cost_per_launch_s: float = 0.0
    # The words of its command, without their folders.
    command: list[str] = field(default_factory=list)
    # What its step asked of the plugin. None where there is no plugin.
    options: dict[str, str] | None = None
    # Its own word, which only decides on tracing while Slurm has not been heard.
    qos: str = ""
    # It prints the notices that it is given.
    speaks: bool = False


class Outlook(NamedTuple):
    """What the node knows as a task starts."""

    now_s: float
    is_running: bool
    gpu_models: tuple[str, ...]
    # Tracing used up the budget when this work last ran.
    was_too_costly: bool


def take_word_of(task: Task, place: Placement, config: Config, outlook: Outlook) -> bool:
    """Whether this task is to be traced."""
    job = place.job
    if job.work is None:
        job.work, job.facts = task.work, replace(job.facts, application=task.application)
    # A step such as `srun dynapower status` says nothing of the job, unless it has options.
    is_ours = any(word.partition("-")[0] == "dynapower" for word in task.command[:1])
    if task.command and not is_ours:
        place.programs.start_step(task.command)
    if task.options or (task.options is not None and not is_ours):
        job.step_asks = dict(task.options)
    reconsider(place, config, outlook.now_s)
    policy, site = job.terms.policy, job.terms.site
    said = (job.is_profiled or task.has_other_tool, job.sets_clocks or task.sets_clocks)
    if said != (job.is_profiled, job.sets_clocks):
        job.is_profiled, job.sets_clocks = said
        place.hold()
    is_wanted = site.probe and may_be_traced(job, config, task.qos, outlook.gpu_models)
    is_wanted &= not config.site.dry_run or bool(policy.probe)
    is_traced = is_wanted and _decide_tracing(task, job, outlook)
    if is_traced and task.cost_per_launch_s > 1.5 * site.probe_cost + 1e-7:
        place.change_terms(site=site.model_copy(update={"probe_cost": task.cost_per_launch_s}))
    if policy.needs_kernels and not (job.is_traced or config.site.dry_run):
        job.tell("Not traced, so the policy's phases that name kernels will not start.")
    if task.speaks:
        place.told = frozenset(job.notices)
    return is_traced


def _decide_tracing(task: Task, job: Job, outlook: Outlook) -> bool:
    is_forced, is_running = bool(job.terms.policy.probe), outlook.is_running
    if task.has_other_tool:
        job.tell("Not traced: CUDA_INJECTION64_PATH already names another tool.")
    elif outlook.was_too_costly and not is_forced:
        job.tell("Not traced, since tracing used up the budget when this work last ran.")
    elif task.may_trace and not job.is_traced:
        if not is_running:
            job.tell("Not traced at first: DynaPower was paused when the job started.")
        job.is_traced = is_running and (is_forced or job.terms.is_bound or not job.sets_clocks)
    return job.is_traced and task.may_trace
