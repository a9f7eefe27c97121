"""The little that weightport needs of PyTorch, NumPy and JAX. None is imported before it is used."""

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from ._errors import Error, Failure

Tensor = Any
# Writes a tensor's row-major bytes into a one-dimensional uint8 array.
Fill = Callable[[Tensor], None]

# The three frameworks spell these alike.
DTYPES = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "C64": "complex64", "BOOL": "bool",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu",
    "I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8",
    "U64": "uint64", "U32": "uint32", "U16": "uint16", "U8": "uint8",
}  # fmt: skip
SPELLINGS = {theirs: ours for ours, theirs in DTYPES.items()}


class Framework(ABC):
    name: str
    classes: tuple[str, ...]  # of its tensors

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(self.name)

    def __reduce__(self) -> str:
        """Each is one object, which a pickle names."""
        return self.name.upper()

    def owns(self, value: object) -> bool:
        module = sys.modules.get(self.name)
        return module is not None and any(isinstance(value, getattr(module, name)) for name in self.classes)

    def dtype_name(self, tensor: Tensor) -> str:
        return str(tensor.dtype.name)

    def permute(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        return tensor.transpose(axes)

    @abstractmethod
    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor: ...

    @abstractmethod
    def bytes_of(self, tensor: Tensor) -> Tensor:
        """The row-major bytes on the CPU; a view where they already lie so."""

    @abstractmethod
    def make(self, name: str, dtype: str, shape: Sequence[int], fill: Fill) -> Tensor:
        """A new tensor in memory that the framework owns."""

    @abstractmethod
    def beside(self, tensor: Tensor, other: Tensor) -> Tensor:
        """The tensor, on the other's device."""

    @abstractmethod
    def moved(self, tensor: Tensor, device: Any) -> Tensor: ...


class Torch(Framework):
    name = "torch"
    classes = ("Tensor",)

    def dtype_name(self, tensor: Tensor) -> str:
        return str(tensor.dtype if tensor.layout == self.module.strided else tensor.layout).removeprefix(
            "torch."
        )

    def permute(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        return tensor.permute(axes)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return self.module.cat([self.beside(tensor, tensors[0]) for tensor in tensors], axis)

    def bytes_of(self, tensor: Tensor) -> Tensor:
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        # A tensor of one element counts as contiguous with any stride, which view() would refuse.
        return dense.as_strided([dense.numel()], [1]).view(self.module.uint8)

    def make(self, name: str, dtype: str, shape: Sequence[int], fill: Fill) -> Tensor:
        torch = self.module
        if not hasattr(torch, DTYPES[dtype]):
            raise Error(Failure.UNSUPPORTED, f"{name!r} is {dtype}, which PyTorch {torch.__version__} lacks")
        tensor = torch.empty(shape, dtype=getattr(torch, DTYPES[dtype]), device="cpu")
        fill(self.bytes_of(tensor))
        return tensor

    def beside(self, tensor: Tensor, other: Tensor) -> Tensor:
        return tensor.to(other.device)

    def moved(self, tensor: Tensor, device: Any) -> Tensor:
        return tensor.to(self.module.device(device))


class NumPy(Framework):
    name = "numpy"
    classes = ("ndarray", "generic")

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return self.module.concatenate(tensors, axis)

    def bytes_of(self, tensor: Tensor) -> Tensor:
        array = self.module.asarray(tensor)
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        return self.module.ascontiguousarray(array, native).reshape(-1).view("uint8")

    def make(self, name: str, dtype: str, shape: Sequence[int], fill: Fill) -> Tensor:
        if dtype.startswith(("BF16", "F8_")):
            try:
                importlib.import_module("ml_dtypes")  # gives NumPy these types
            except ModuleNotFoundError:
                advice = "install ml_dtypes, or pass dtype='f32'"
                raise Error(
                    Failure.UNSUPPORTED, f"{name!r} is {dtype}, which NumPy lacks; {advice}"
                ) from None
        array = self.module.empty(shape, DTYPES[dtype])
        fill(array.reshape(-1).view("uint8"))
        return array

    def beside(self, tensor: Tensor, other: Tensor) -> Tensor:
        return tensor

    def moved(self, tensor: Tensor, device: Any) -> Tensor:
        if str(device) != "cpu":
            raise Error(Failure.USAGE, f"NumPy has no device {device!r}, only 'cpu'")
        return tensor


class Jax(Framework):
    name = "jax"
    classes = ("Array",)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return self.module.numpy.concatenate(tensors, axis)

    def bytes_of(self, tensor: Tensor) -> Tensor:
        return NUMPY.bytes_of(tensor)

    def make(self, name: str, dtype: str, shape: Sequence[int], fill: Fill) -> Tensor:
        array = NUMPY.make(name, dtype, shape, fill)
        result = self.module.device_put(array)
        # Unless told otherwise, JAX narrows 64-bit types without a word.
        if result.dtype != array.dtype and not NUMPY.module.array_equal(result, array, equal_nan=True):
            advice = "turn on jax_enable_x64" + (", or pass dtype='f32'" if dtype == "F64" else "")
            raise Error(
                Failure.MISFIT, f"{name!r} is {dtype}, and would lose its values in 32 bits; {advice}"
            )
        return result

    def beside(self, tensor: Tensor, other: Tensor) -> Tensor:
        devices = other.devices()
        return self.module.device_put(tensor, *devices) if len(devices) == 1 else tensor

    def moved(self, tensor: Tensor, device: Any) -> Tensor:
        if isinstance(device, str):
            platform, _, number = device.partition(":")
            device = self.module.devices(platform)[int(number or 0)]
        return self.module.device_put(tensor, device)


TORCH, NUMPY, JAX = Torch(), NumPy(), Jax()
FRAMEWORKS = {framework.name: framework for framework in (TORCH, NUMPY, JAX)}


def find_owner(value: object) -> Framework | None:
    return next((framework for framework in FRAMEWORKS.values() if framework.owns(value)), None)
