"""A TOML file as the defaults of a command's flags."""

import tomllib
from pathlib import Path
from typing import Any

import typer

from ray_efttsa.core.errors import InputError, unknown_choice

_PATHS = ("data", "out")


def apply_config(context: typer.Context, path: Path | None) -> Path | None:
    """Keys are named like the flags. Paths in the file start from the file's own folder."""
    if path is None:
        return None
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as TOML in UTF-8: {error}") from None
    parameters = {
        one.opts[0].lstrip("-").replace("_", "-"): one
        for one in context.command.params
        if one.name != "config"
    }
    defaults: dict[str, Any] = {}
    for key, value in given.items():
        parameter = parameters.get("option" if key == "options" else key.replace("_", "-"))
        if parameter is None or parameter.name is None:
            raise unknown_choice(f"key in {path}:", key, parameters)
        if parameter.name in defaults:
            raise InputError(f"{path} sets {key} twice.")
        texts = _texts(value)
        if parameter.multiple and parameter.name != "option":  # a table is one value of a sweep
            texts = [",".join(_texts(one)) for one in (value if type(value) is list else [value])]
        if key in _PATHS or (key == "problem" and ".py" in texts[0]):
            texts = [str(path.parent / Path(text).expanduser()) for text in texts]
        defaults[parameter.name] = texts if parameter.multiple else ",".join(texts)
    context.default_map = defaults
    return path


def _texts(value: Any) -> list[str]:
    """As it would be typed, so that both routes pass the same checks."""
    if isinstance(value, dict):
        return [f"{key}={','.join(_texts(one))}" for key, one in value.items()]
    if isinstance(value, list):
        return [text for one in value for text in _texts(one)] or [""]
    return [str(value)]


def option_values(context: typer.Context, given: list[str] | None) -> dict[str, str]:
    """Each --option KEY=VALUE, on top of those in the file."""
    values = {}
    for pair in filter(None, [*(context.default_map or {}).get("option", ()), *(given or ())]):
        key, equals, value = pair.partition("=")
        if not (equals and key.strip()):
            raise InputError(f"--option takes KEY=VALUE, not {pair!r}.")
        values[key.strip().replace("-", "_")] = value.strip()
    return values
