"""The built-in models, by name."""

import json
import os
import re
from typing import Any

from . import adaptive, adoption, games, gaussian, herding, networks
from .core import storage
from .core.errors import InputError, UnknownNameError
from .core.model import Model

_FAMILIES = (gaussian, adoption, herding, networks, adaptive, games)


def models() -> dict[str, type[Model]]:
    """Each built-in model under its command-line name, such as `burguet-vives`."""
    return {
        re.sub(r"(?<=[a-z])(?=[A-Z])", "-", cls.__name__).lower(): cls for cls in _public().values()
    }


def find(name: str) -> type[Model]:
    """The model with this name, whatever its letter case, hyphens or family prefix."""
    letters = re.sub(r"[-_ ]", "", name.rpartition(".")[2].lower())
    for known, cls in _public().items():
        if known.lower() == letters:
            return cls
    raise UnknownNameError("model", name, models())


def _public() -> dict[str, type[Model]]:
    named = ((name, getattr(family, name)) for family in _FAMILIES for name in family.__all__)
    return {name: x for name, x in named if isinstance(x, type) and issubclass(x, Model)}


def load_model(path: str | os.PathLike) -> Model:
    """Rebuild the built-in model that a saved `.nc` result came from."""
    attributes = storage.load(path).attrs
    if not {"model", "parameters"} <= attributes.keys():
        raise InputError(f"{path} does not say which model it came from.")
    built_in = {storage.model_name(cls): cls for cls in models().values()}

    def rebuild(value: Any) -> Any:
        if isinstance(value, list):
            return [rebuild(item) for item in value]
        if not isinstance(value, dict):
            return float(value) if value in ("inf", "-inf") else value
        if value["model"] not in built_in:
            raise InputError(
                f"{path} came from {value['model']}, which is not a built-in model. "
                "Its parameters are in jl.load(path).attrs['parameters']."
            )
        return built_in[value["model"]](**{k: rebuild(x) for k, x in value["parameters"].items()})

    return rebuild(
        {"model": attributes["model"], "parameters": json.loads(attributes["parameters"])}
    )
