"""The state of a long job in a file, from which the same call carries on."""

import json
import os
import time
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from . import hosts, storage
from .errors import InputError

FORMAT = 1
_LEAST_SECONDS = 1.0
_WORK_PER_WRITE = 30  # so that writing takes about 3% of the time at most
_MESSAGE_LENGTH = 2000

State = dict[str, np.ndarray]


class Checkpoint:
    """A NumPy `.npz` archive of the settings and some named arrays. With no path it does nothing.

    Only the first host touches the file, so the hosts need not share a disk.
    """

    def __init__(self, path: str | os.PathLike | None, settings: Mapping[str, Any]) -> None:
        self.path, self.settings = path, {"format": FORMAT, **settings}
        self._due = time.monotonic() + _LEAST_SECONDS

    def resume(self, blank: State) -> State:
        """The saved state, or else `blank`. Another job's file, or a damaged one, is refused."""
        if self.path is None:
            return blank
        state, refusal = blank, ""
        try:
            if jax.process_index() == 0:
                state = self._read(storage.destination(self.path), blank)
        except InputError as error:
            refusal = str(error)
        state, message = hosts.gather((state, np.array(refusal, f"U{_MESSAGE_LENGTH}")))[0]
        if message:
            raise InputError(str(message))
        return state

    def refuse(self, difference: str) -> InputError:
        return InputError(
            f"The checkpoint {self.path} is from another job: {difference}. It was left as it is; "
            "give another path, or delete it to start again."
        )

    def keep(self, state: State, *, last: bool) -> None:
        """Write the state if it is time to. A failure to write loses nothing, and only warns."""
        began = time.monotonic()
        if self.path is None or jax.process_index() or not (last or began >= self._due):
            return
        arrays: dict[str, Any] = {"settings": json.dumps(self.settings), **state}
        try:
            with storage.replacing(self.path) as draft, draft.open("wb") as file:
                np.savez(file, **arrays)
        except (OSError, InputError) as error:
            note = f"The checkpoint {self.path} could not be updated, and the run goes on: {error}"
            warnings.warn(note, RuntimeWarning, stacklevel=2)
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS, _WORK_PER_WRITE * (now - began))

    def _read(self, path: Path, blank: State) -> State:
        storage.remove_drafts(path)
        if not path.exists():
            return blank
        try:
            with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
                if member := archive.testzip():
                    raise ValueError(f"{member} fails its checksum")
                saved = json.loads(arrays["settings"].item())
                state = {name: arrays[name] for name in arrays if name != "settings"}
        except Exception as error:  # damage can surface as nearly any exception
            raise InputError(
                f"{self.path} is damaged or is not a checkpoint ({error}). It was left as it is; "
                "give another path, or delete it to start again."
            ) from error
        if difference := storage.difference(saved, self.settings):
            raise self.refuse(difference)
        if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, blank):
            raise self.refuse("it holds other outputs")
        return state
