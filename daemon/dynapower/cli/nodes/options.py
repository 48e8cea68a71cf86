"""The options that turn a command from this node's socket to many nodes."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

import typer

from dynapower.errors import DynaPowerError


def _option(metavar: str, about: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=about)


@dataclass(frozen=True)
class Where:
    nodes: Annotated[
        list[str] | None,
        _option("LIST", "On these nodes: gpu[001-128],a7, @GROUP or ALL.", "--nodes", "-w"),
    ] = None
    partition: Annotated[
        list[str] | None, _option("NAME,...", "On these partitions' nodes.", "--partition", "-p")
    ] = None
    feature: Annotated[
        list[str] | None, _option("NAME,...", "On the nodes that have all these Slurm features.")
    ] = None
    exclude: Annotated[
        list[str] | None, _option("LIST", "Not on these nodes.", "--exclude", "-x")
    ] = None
    token_file: Annotated[str | None, _option("FILE", "Holds your token for the nodes.")] = None
    ca: Annotated[str | None, _option("FILE", "Signed the nodes' certificates.", "--ca")] = None
    cert: Annotated[str | None, _option("FILE", "Your certificate, for mutual TLS.")] = None
    key: Annotated[str | None, _option("FILE", "Its key.")] = None
    port: Annotated[str | None, _option("N", "The nodes' port. [default: 9853]")] = None
    timeout: Annotated[
        str | None, _option("TIME", "For each node. [default: 10s, then 60s for a change]")
    ] = None
    fanout: Annotated[str | None, _option("N", "Nodes at a time. [default: 128]")] = None

    @property
    def is_here(self) -> bool:
        return not (self.nodes or self.partition or self.feature)


def on_nodes(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the fields of `Where` as options, in place of its parameter `where`."""
    shared = inspect.signature(Where).parameters
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "where"]

    @wraps(command)
    def with_options(**given: Any) -> None:
        options = {name: given.pop(name) for name in shared}
        where = Where(**options)
        stray = [name for name, value in options.items() if value not in (None, [])]
        # Whoever gave one meant other nodes, and must not change this one by mistake.
        if where.is_here and stray:
            option = stray[0].replace("_", "-")
            raise DynaPowerError(f"--{option} needs --nodes, --partition or --feature")
        command(where=where, **given)

    parameters = [*own, *shared.values()]
    with_options.__dict__["__signature__"] = inspect.Signature(parameters)
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_options
