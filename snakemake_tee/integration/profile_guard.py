"""Stops a run in which one profile asks for this plugin and a later one quietly takes it away."""

import inspect


def checked_backend(name: str) -> str:
    """Snakemake calls this while it parses `--tee-backend`, which is all that an unchosen plugin sees."""
    frame = inspect.currentframe()
    while frame and not hasattr(frame.f_locals.get("self"), "get_source_to_settings_dict"):
        frame = frame.f_back
    sources = frame.f_locals["self"].get_source_to_settings_dict() if frame else {}
    # A source lists only the settings that it won.
    for source, settings in sources.items():
        kind, _, path = source.partition("|")
        for action, value in settings.values() if kind == "config_file" else ():
            if action and action.dest == "executor" and value != "tee":
                raise SystemExit(
                    f"snakemake-tee: {path} sets `executor: {value}`, so the backend {name} "
                    "would not be used, and jobs would read ciphertext\n  Add `--executor tee`."
                )
    return name
