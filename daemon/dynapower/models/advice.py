"""The best setting for a stored phase or kernel, and where that prediction comes from."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from dynapower.models.entries import KernelModel, Library, PhaseModel
from dynapower.models.predict import predict
from dynapower.models.response import Response


@dataclass(frozen=True)
class Subject:
    entry: PhaseModel | KernelModel
    response: Response
    origin: str


def subjects(
    wanted: str, phases: list[PhaseModel], kernels: list[KernelModel], library: Library
) -> Iterator[Subject]:
    """The entries of that name or, with none, those that it matches as a shell pattern."""
    names = {phase.name for phase in phases} | {model.kernel.name for model in kernels}
    if wanted not in names:
        chosen = {name for name in names if fnmatchcase(name.lower(), wanted.lower())}
    else:
        chosen = {wanted}
    covered = set()
    for phase in phases:
        if phase.name in chosen:
            how = "a measured sweep" if phase.source == "imported" else "what jobs showed"
            yield Subject(phase, phase.response, f"{how} ({phase.source})")
            covered.add(frozenset(phase.shares))
    for model in kernels:
        # A sweep gives a phase and a kernel that are one and the same.
        if model.kernel.name in chosen and frozenset([model.kernel]) not in covered:
            prediction = predict({model.kernel: 1.0}, library)
            if prediction:
                yield Subject(model, prediction.response, prediction.origin)
