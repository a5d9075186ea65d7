"""Pickled NumPy arrays, read without running anything that the file names, not even NumPy."""

import io
import math
import pickle
import re
from typing import Any

import numpy as np


def load_array(content: bytes) -> np.ndarray:
    """The array of numbers, or the list of them stacked, that a pickle holds. Anything else is a ValueError."""
    if not content:
        raise ValueError("it is empty")
    try:
        loaded = _ArrayUnpickler(io.BytesIO(content), encoding="latin1").load()
        if isinstance(loaded, list | tuple):
            frames = [frame.array() for frame in loaded]
            if sum(frame.nbytes for frame in frames) > 64 * len(content):  # a list can name one array many times
                raise ValueError("it unpacks to far more than its size")
            return np.array(frames)
        if isinstance(loaded, _Array):
            return loaded.array()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(f"it is not a pickled array: {error}") from None
    raise ValueError(f"it holds a {type(loaded).__name__}, not an array")


def dump_array(array: np.ndarray) -> bytes:
    """A pickle that NumPy 1 reads too. NumPy 2's own names a module that older releases lack."""
    return pickle.dumps(_Portable(array), protocol=4)


class _Portable:
    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray, ((0,),), (1, self._array.shape, self._array.dtype, False, self._array.tobytes())


class _DType:
    """Stands in for numpy.dtype, and only notes what it is given."""

    def __init__(self, code: str, *_: Any) -> None:
        self._code, self._byte_order = code, "|"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._byte_order = state[1]

    def dtype(self) -> np.dtype:
        if not re.fullmatch(r"[<>|=][buif]\d", name := f"{self._byte_order}{self._code}"):
            raise ValueError("it does not hold plain numbers")
        return np.dtype(name)


class _Array:
    """Stands in for numpy.ndarray and the function that rebuilds one."""

    def __init__(self, *_: Any) -> None:
        self._state: tuple[Any, ...] = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._state = state

    def array(self) -> np.ndarray:
        shape, described, fortran_order, content = self._state[-4:]
        dtype = _DType.dtype(described)
        content = content.encode("latin1") if isinstance(content, str) else content  # written by Python 2
        if math.prod(shape) == 0:
            return np.zeros(shape, dtype)
        return np.frombuffer(content, dtype).reshape(shape, order="F" if fortran_order else "C")


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on whatever it is handed, so each one gets functions of its own.
        match module.replace("._core", ".core"), name:
            case ("numpy", "ndarray") | ("numpy.core.multiarray", "_reconstruct"):
                return lambda *_: _Array()
            case "numpy", "dtype":
                return lambda *arguments: _DType(*arguments)
            case "numpy.core.numeric", "_frombuffer":
                return lambda *arguments: _from_buffer(*arguments)
            case "_codecs", "encode":  # how protocol 2 writes bytes
                return lambda text, _: text.encode("latin1")
            case (("__builtin__" | "builtins"), "bytes"):  # how it writes empty bytes
                return lambda: b""
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only arrays are read")


def _from_buffer(content: Any, dtype: _DType, shape: tuple[int, ...], order: str, axes: Any = None) -> _Array:
    if order not in ("C", "F"):
        raise ValueError("its axes are stored out of order")
    array = _Array()
    array.__setstate__((shape, dtype, order == "F", content))
    return array
