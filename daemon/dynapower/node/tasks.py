"""What a job's tasks say of it as they start, and what follows from that."""

import logging
from dataclasses import dataclass, replace

from dynapower.node.job import Job
from dynapower.node.placement import Placement
from dynapower.policy.config import Config
from dynapower.policy.matching import choose

log = logging.getLogger(__name__)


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


def take_word_of(
    task: Task, place: Placement, config: Config, is_running: bool, was_too_costly: bool
) -> None:
    """The first task says what the job is, which may choose its policy."""
    job = place.job
    if job.work is None:
        job.work, job.facts = task.work, replace(job.facts, application=task.application)
        policy = choose(config, job.facts).policy
        if policy.application and policy.name != job.terms.policy.name:
            log.info("job %s moves to the policy %s, by its name", job.id, policy.name)
            place.change_terms(policy=policy)
    policy, site = job.terms.policy, job.terms.site
    said = (job.is_profiled or task.has_other_tool, job.sets_clocks or task.sets_clocks)
    if said != (job.is_profiled, job.sets_clocks):
        job.is_profiled, job.sets_clocks = said
        place.hold()
    if site.probe and policy.wants_probe:
        _decide_tracing(task, job, is_running, was_too_costly)
    if job.is_traced and task.may_trace and task.cost_per_launch_s > 1.5 * site.probe_cost + 1e-7:
        place.change_terms(site=site.model_copy(update={"probe_cost": task.cost_per_launch_s}))
    if policy.names_kernels and not job.is_traced:
        job.tell("Not traced, so the policy's phases that name kernels will not start.")


def _decide_tracing(task: Task, job: Job, is_running: bool, was_too_costly: bool) -> None:
    is_forced = bool(job.terms.policy.probe)
    if task.has_other_tool:
        job.tell("Not traced: CUDA_INJECTION64_PATH already names another tool.")
    elif was_too_costly and not is_forced:
        job.tell("Not traced, since tracing used up the budget when this work last ran.")
    elif task.may_trace and not job.is_traced:
        if not is_running:
            job.tell("Not traced at first: DynaPower was paused when the job started.")
        job.is_traced = is_running and (is_forced or not job.sets_clocks)
