"""The forms of a Python value that E2B's clients expect beyond Jupyter's."""

import datetime
import functools
import importlib
import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from IPython.core.formatters import DisplayFormatter
from IPython.display import display

from code_interpreter.constants import CHART_TYPE, MAX_STRUCTURED_VALUES, TABLE_TYPE

_PNG_MODES = ("1", "L", "LA", "I", "I;16", "P", "RGB", "RGBA")


def _is_a(value: object, module: str, name: str) -> bool:
    """Imports nothing, so it works where the library is missing."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _refuse(value: object) -> object:
    raise TypeError(f"{type(value).__name__} is not JSON")


class _JsonCopier:
    """Copies values into JSON's own types, up to the limit. `other` stands in for one that has none."""

    def __init__(self, other: Callable[[object], object]) -> None:
        self._other = other
        self._room = MAX_STRUCTURED_VALUES

    def copy(self, value: Any) -> object:
        self._room -= 1
        if self._room < 0:
            raise OverflowError("too many values")
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, list | tuple):
            return [self.copy(item) for item in value]
        if isinstance(value, dict):
            return {str(key): self.copy(item) for key, item in value.items()}
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if _is_a(value, "numpy", "generic") or _is_a(value, "numpy", "ndarray"):
            return self.copy(value.tolist()) if value.size <= self._room else self._other(value)
        return self._other(value)


def _table_of(frame: Any) -> object:
    if frame.size > MAX_STRUCTURED_VALUES:
        raise OverflowError("too many values")
    columns = {
        name: column.astype(object).where(column.notna(), None).tolist() for name, column in frame.items()
    }
    return _JsonCopier(str).copy(columns)


def _structured_forms(value: object) -> dict[str, object]:
    if isinstance(value, list | dict):
        return {"application/json": _JsonCopier(_refuse).copy(value)}
    if _is_a(value, "pandas", "DataFrame"):
        return {TABLE_TYPE: _table_of(value)}
    if _is_a(value, "matplotlib.figure", "Figure"):
        chart = importlib.import_module("code_interpreter.kernels.charts").chart_of(value)
        return {CHART_TYPE: chart} if chart else {}
    return {}


class ResultFormatter(DisplayFormatter):
    def format(self, value: object, include: Any = None, exclude: Any = None) -> tuple[Any, Any]:
        bundle, metadata = super().format(value, include, exclude)
        if type(value) is str and "text/plain" in bundle:
            bundle["text/plain"] = bundle["text/plain"][1:-1]
        # A value that is too large or too odd for these still has its other forms.
        with suppress(Exception):
            bundle = bundle and _structured_forms(value) | bundle
        return bundle, metadata


def display_images() -> None:
    """Makes a result of each Pillow image that is shown, or saved to a path."""
    if not (pillow := sys.modules.get("PIL.Image")):
        return
    save = pillow.Image.save

    def show(image: Any, title: str | None = None) -> None:
        display(image if image.mode in _PNG_MODES else image.convert("RGB"))

    @functools.wraps(save)
    def save_and_show(image: Any, fp: object, *arguments: Any, **options: Any) -> None:
        save(image, fp, *arguments, **options)
        if isinstance(fp, str | os.PathLike):
            show(image)

    pillow.Image.show = show
    pillow.Image.save = save_and_show
