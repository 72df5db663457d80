"""Finds a config, and applies the command line's changes to it."""

import ast
import difflib
import inspect
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxpose.errors import UserError

_PACKAGE = Path(__file__).parents[1]
_FOLDERS = (_PACKAGE / "configs", _PACKAGE.parent / "configs")  # installed, and in a checkout
_PREFIX = "--config."

TRANSLATOR_METHODS = ("icstn", "cpstn", "cyclegan")


def is_translator(config: ConfigDict) -> bool:
    return "style_network" in config


def default_config(like: ConfigDict) -> ConfigDict:
    translates = is_translator(like) or like.get("method") in TRANSLATOR_METHODS
    return _evaluate(_bundled()["icstn" if translates else "mape_vit"], "")


def load_config(name: str, overrides: Sequence[str] = ()) -> tuple[ConfigDict, str]:
    """`name` is `FILE[:VARIANT]`. Returns the config, and a name for its run."""
    file, _, variant = name.rpartition(":") if ":" in Path(name).name else (name, "", "")
    path = _find(file)
    # A config may leave fields out, so that it still works after a release has added some.
    config = default_config(given := _evaluate(path, variant))
    for field, (group, key) in _fields(given).items():
        _set(config, field, str(group[key]))
    changes = _changes(overrides)
    if dict(changes).get("method") == "lupi" != config.method and not is_translator(config):
        # A recipe's weight is for MAPE's small early features, and would swamp the pose loss.
        config.mal.weight = default_config(config).mal.weight
    for field, text in changes:
        _set(config, field, text)
    return config, "_".join(filter(None, [path.stem, *variant.split(",")]))


def _changes(overrides: Sequence[str]) -> list[tuple[str, str]]:
    """Each flag's field, and its value as typed."""
    changes, flags = [], iter(overrides)
    for flag in flags:
        if not flag.startswith(_PREFIX):
            raise UserError(f"Unknown argument {flag}. Fields are set with --config.FIELD=VALUE.")
        field, equals, text = flag.removeprefix(_PREFIX).partition("=")
        if not equals and (text := next(flags, "--")).startswith("--"):
            raise UserError(f"{flag} needs a value, as in {flag}=VALUE.")
        changes.append((field, text))
    return changes


def _evaluate(path: Path, variant: str) -> ConfigDict:
    is_python = path.suffix == ".py"
    if not (get_config := is_python and runpy.run_path(str(path)).get("get_config")):
        raise UserError(f"{path} is not a config, which is a .py file that defines get_config().")
    if variant and not inspect.signature(get_config).parameters:
        raise UserError(f"{path} has no variants: leave out :{variant}.")
    return ConfigDict(get_config(variant) if variant else get_config())


def _bundled() -> dict[str, Path]:
    return {path.stem: path for folder in _FOLDERS[::-1] for path in folder.glob("*.py")}


def _find(file: str) -> Path:
    if (path := Path(file).expanduser()).is_file():
        return path
    bundled = _bundled()
    if (stem := file.removesuffix(".py")) not in bundled:
        raise UserError(f"{file}: no such config. Give a file, or one of: {', '.join(bundled)}.")
    return bundled[stem]


def _fields(config: ConfigDict, prefix: str = "") -> dict[str, tuple[ConfigDict, str]]:
    fields = {}
    for name, value in config.items():
        is_group = isinstance(value, ConfigDict)
        fields |= (
            _fields(value, f"{prefix}{name}.") if is_group else {prefix + name: (config, name)}
        )
    return fields


def _set(config: ConfigDict, field: str, text: str) -> None:
    fields = _fields(config)
    if field not in fields:
        close = [name for name in fields if name.endswith(f".{field}")]
        close = close or difflib.get_close_matches(field, fields, n=1)
        guesses = " or ".join(close)
        hint = f"Did you mean {guesses}?" if close else f"Its fields are: {', '.join(fields)}."
        raise UserError(f"The config has no field {field}. {hint}")
    group, name = fields[field]
    kind = group.get_type(name)
    try:
        group[name] = _parse(text, kind)
    except (ValueError, SyntaxError, TypeError) as error:
        raise UserError(
            f"{field} takes {kind.__name__} values such as {group[name]!r}, not {text!r}."
        ) from error


def _parse(text: str, kind: type) -> Any:
    if kind is str:
        return text
    value = ast.literal_eval(text.capitalize() if kind is bool else text)
    if kind is tuple and isinstance(value, list):
        return tuple(value)
    if (kind is float and type(value) is int) or (kind is bool and value in (0, 1)):
        return kind(value)
    if type(value) is not kind:
        raise TypeError(kind)
    return value
