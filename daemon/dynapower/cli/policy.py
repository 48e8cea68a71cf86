"""`dynapower policy`."""

from pathlib import Path
from typing import Annotated

import typer

from dynapower.cli.console import AsJson, new_app, print_json, print_table, say
from dynapower.cli.explain import explain
from dynapower.defaults import CONFIG

app = new_app("Work with policies.")
app.command()(explain)


@app.command()
def check(
    file: Annotated[Path, typer.Argument(metavar="FILE")] = Path(CONFIG),
    config_file: Annotated[Path | None, typer.Option("--config", hidden=True)] = None,
    as_json: AsJson = False,
) -> None:
    """Check a configuration, with policies.d beside it, and list the policies that it gives."""
    from dynapower.api.views import policy_view
    from dynapower.policy.config import load_config

    file = config_file or file
    config = load_config(file)
    for doubt in config.doubts():
        say(f"warning: {doubt}")
    policies, default = config.policies.values(), config.default_policy
    if as_json:
        print_json({"default_policy": default.name, "policies": [*map(policy_view, policies)]})
        return
    print(f"{file} is valid. A job with no policy gets: {default.name} ({default.rule}).")
    rows = []
    for policy in policies:
        tests = {"application": policy.application, **policy.match.model_dump()}
        matches = " and ".join(f"{key} {'|'.join(names)}" for key, names in tests.items() if names)
        if policy.mandatory:
            matches = f"{matches or 'every job'} (mandatory)"
        rows.append((policy.name, matches or "-", policy.described))
    print_table(("POLICY", "MATCHES", "RULE"), rows)


@app.command()
def schema() -> None:
    """Print the JSON Schema of the configuration and of policies.d, for editors."""
    from dynapower.policy.editor_schema import schema_text

    print(schema_text(), end="")
