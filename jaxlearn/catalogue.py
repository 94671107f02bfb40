"""The built-in models, by name."""

import importlib
import inspect
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from .core import storage
from .core.errors import InputError, UnknownNameError
from .core.model import Model

_FAMILIES = ("gaussian", "adoption", "herding", "networks", "adaptive", "games")


def models() -> dict[str, type[Model]]:
    """Each built-in model, or part of one, under a command-line name such as `burguet-vives`."""
    return {re.sub(r"(?<=[a-z])(?=[A-Z])", "-", cls.__name__).lower(): cls for _, cls in _public()}


def find(name: str) -> type[Model]:
    """The model with this name, whatever its letter case, hyphens or family prefix."""
    letters = re.sub(r"[-_ ]", "", name.rpartition(".")[2].lower())
    for known, cls in _public():
        if known.lower() == letters:
            return cls
    raise UnknownNameError("model", name, models())


def _public() -> Iterator[tuple[str, type[Model]]]:
    """A family is imported only once it is reached, which keeps commands quick to start."""
    for family in (importlib.import_module(f".{name}", __package__) for name in _FAMILIES):
        for name in family.__all__:
            x = getattr(family, name)
            if isinstance(x, type) and issubclass(x, Model) and not inspect.isabstract(x):
                yield name, x


def load_model(path: str | os.PathLike) -> Model:
    """Rebuild the built-in model that a saved `.nc` result came from."""
    from .estimation.mixtures import LatentClasses

    attributes = storage.load(path).attrs
    if not {"model", "parameters"} <= attributes.keys():
        raise InputError(f"{path} does not say which model it came from.")
    classes: list[type[Model]] = [*models().values(), LatentClasses]
    built_in = {storage.model_name(cls): cls for cls in classes}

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
