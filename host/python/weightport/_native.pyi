import os
from collections.abc import Callable, Sequence

_Path = str | os.PathLike[str]
_Progress = Callable[[str, int, int], object] | None
_Description = tuple[str, str, Sequence[int]]

version: str

class OpenOptions:
    def __init__(self, select: str, prefix: str, progress: _Progress, /) -> None: ...

class Request:
    def __init__(
        self,
        target: str,
        family: str,
        source: str,
        dtype: str,
        settings: dict[str, str],
        template: Checkpoint | None,
        /,
    ) -> None: ...

class WriteOptions:
    def __init__(
        self, overwrite: bool, sync: bool, max_shard_size: int, threads: int, progress: _Progress, /
    ) -> None: ...

class Checkpoint:
    @staticmethod
    def open(source: _Path, options: OpenOptions, /) -> Checkpoint: ...
    @staticmethod
    def from_memory(
        tensors: Sequence[tuple[_Description, Callable[[], object]]], options: OpenOptions, /
    ) -> Checkpoint: ...

class Conversion:
    def tensors(self) -> list[_Description]: ...
    def plan(self) -> str: ...
    def read(self, name: str, out: object, /) -> None: ...
    def write(self, output: _Path, options: WriteOptions, /) -> str: ...

class Host:
    def __init__(self, plugins: Sequence[_Path], /) -> None: ...
    def inspect(self, input: Checkpoint, /) -> str: ...
    def detect(
        self, input: Checkpoint, request: Request, /
    ) -> tuple[str, str, str, float, list[str], list[str]]: ...
    def plan(self, input: Checkpoint, request: Request, /) -> Conversion: ...
    def convert(
        self, source: _Path, output: _Path, request: Request, write: WriteOptions, open: OpenOptions, /
    ) -> str: ...
