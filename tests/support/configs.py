from dynapower.policy.config import load_config


def load_text(folder, text, **more):
    """Loads a main file, with each further argument as a file of policies.d."""
    (folder / "policies.d").mkdir(exist_ok=True)
    for name, content in more.items():
        (folder / "policies.d" / f"{name}.yaml").write_text(content)
    (folder / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(folder / "config.yaml")
