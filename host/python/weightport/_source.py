import hashlib
import json
import os
from typing import Any

from . import _native
from ._call import Call
from ._errors import Error, Failure
from ._options import Progress
from ._tree import Tree


class Source:
    """A conversion, which each process opens for itself: what it has decoded and locked is its own."""

    def __init__(self, call: Call, progress: Progress | None) -> None:
        conversion = call.host().conversion(call.invocation(progress))
        self.leaves = call.arguments[0].leaves if isinstance(call.arguments[0], Tree) else []
        self._call = call.from_anywhere()
        self._files = conversion.mark()
        self._opened: tuple[int, _native.Conversion] | None = (os.getpid(), conversion)
        self._digest = ""

    def conversion(self) -> _native.Conversion:
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = (os.getpid(), self._open_again())
        return self._opened[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_digest": self._expected_digest(), "_opened": None}

    def _expected_digest(self) -> str:
        if not self._digest and self._opened:
            self._digest = digest_of(self._opened[1])
        return self._digest

    def _open_again(self) -> _native.Conversion:
        conversion = self._call.host().conversion(self._call.invocation())
        if conversion.mark() != self._files:
            raise Error(
                Failure.IO, "a file of these weights has changed since they were loaded. Load them again"
            )
        if digest_of(conversion) != self._expected_digest():
            cause = "a configuration, plan or plugin of these weights has changed since they were loaded"
            raise Error(Failure.IO, f"{cause}. Load them again")
        return conversion


def digest_of(conversion: _native.Conversion) -> str:
    """Of how each tensor is made. The rest of a plan may spell a path in another way."""
    plan = json.loads(conversion.plan())
    made = [(part.get("tensors"), part.get("tied")) for part in (plan, *plan.get("outputs", []))]
    return hashlib.sha256(json.dumps(made).encode()).hexdigest()
