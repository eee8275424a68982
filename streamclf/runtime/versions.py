"""Whether a cluster can run this client's work.

The questions carry no code: bytecode from another Python crashes the process that loads it.
"""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

from distributed import Client
from distributed.versions import get_package_info

from streamclf.runtime.tasks import PYTHON, require_version
from streamclf.version import build

# Sending `build` itself would stop a worker that cannot unpickle it.
_ASK_BUILD = pkgutil.resolve_name, "streamclf.version:BUILD"
# Their objects travel pickled. Other releases often read them, so these only explain a failure.
_DASK, _ARRAYS = ["dask", "distributed"], ["numpy", "pyarrow"]


class Versions:
    """Its checks run on the client's event loop."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._checked: set[str] = set()
        self.difference: str | None = None

    async def check_scheduler(self) -> None:
        self._compare("scheduler", await self._client.scheduler.versions(), _DASK)
        try:
            answer = await self._client.run_on_scheduler(*_ASK_BUILD)
        except (ImportError, AttributeError) as error:
            answer = error
        _require_build("The scheduler", answer)

    async def check_workers(self, addresses: Sequence[str]) -> None:
        if not (new := [address for address in addresses if address not in self._checked]):
            return
        question = {"op": "versions", "packages": _ARRAYS}
        reports = await self._client.scheduler.broadcast(
            msg=question, workers=new, on_error="ignore"
        )
        for address, report in reports.items():
            self._compare(f"worker {address}", report, _DASK + _ARRAYS)
        answers = await self._client.run(*_ASK_BUILD, workers=list(reports), on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, str | ImportError | AttributeError):  # else it has left
                _require_build(f"The worker {address}", answer)
                self._checked.add(address)

    def _compare(self, who: str, report: Mapping[str, Any], names: Sequence[str]) -> None:
        theirs, ours = report["packages"], get_package_info(names)
        require_version(f"The {who}", "Python", ".".join(theirs["python"].split(".")[:2]), PYTHON)
        for name in names:
            if self.difference is None and theirs.get(name) != ours[name]:
                has = f"has {name} {theirs.get(name)}"
                self.difference = f"the {who} {has} and this machine has {ours[name]}"


def _require_build(who: str, answer: str | ImportError | AttributeError) -> None:
    """Releases before 0.2.0 have no `BUILD`."""
    if isinstance(answer, AttributeError):
        answer = "of an earlier release"
    require_version(who, "streamclf", answer if isinstance(answer, str) else None, build())
