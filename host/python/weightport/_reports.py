from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Detection:
    __module__ = "weightport"

    family: str
    layout: str
    variant: str
    score: float  # from 0 to 1
    evidence: list[str]
    against: list[str]


class Verdict(Mapping[str, Any]):
    """A report that is true where the command would exit with 0, so that `assert verify(...)` can fail."""

    __module__ = "weightport"

    def __init__(self, is_success: bool, report: dict[str, Any]) -> None:
        self._is_success = is_success
        self._report = report

    def __bool__(self) -> bool:
        return self._is_success

    def __getitem__(self, field: str) -> Any:
        return self._report[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._report)

    def __len__(self) -> int:
        return len(self._report)

    def __repr__(self) -> str:
        return f"Verdict({self._is_success}, {self._report})"
