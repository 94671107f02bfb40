"""The built-in models, by name."""

import json
import os
import re
from typing import Any

from . import gaussian
from .core import storage
from .core.errors import InputError, UnknownNameError
from .core.model import Model

_FAMILIES = (gaussian,)


def models() -> dict[str, type[Model]]:
    """Each built-in model under its command-line name, such as `burguet-vives`."""
    public = ((name, getattr(family, name)) for family in _FAMILIES for name in family.__all__)
    return {
        re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower(): cls
        for name, cls in public
        if isinstance(cls, type) and issubclass(cls, Model)
    }


def find(name: str) -> type[Model]:
    """The model with this name, whatever its letter case, hyphens or family prefix."""

    def letters(text: str) -> str:
        return re.sub(r"[-_ ]", "", text.rpartition(".")[2].lower())

    for known, cls in models().items():
        if letters(known) == letters(name):
            return cls
    raise UnknownNameError("model", name, models())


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
