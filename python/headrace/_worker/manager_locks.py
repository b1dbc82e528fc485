"""In a worker process: counting the locks that it holds in a multiprocessing.Manager.

The engine records the other locks of multiprocessing itself. These live in the manager's process.
"""

import sys
from typing import Any

from headrace import _core


def record() -> None:
    managers: Any = sys.modules.get("multiprocessing.managers")
    if managers is None:
        return

    def call_and_count(proxy: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
        result = managers.BaseProxy._callmethod(proxy, method, *arguments, **keywords)
        if method == "release" or (method == "acquire" and result):
            _core.count_remote_lock(-1 if method == "release" else 1)
        return result

    managers.AcquirerProxy._callmethod = call_and_count
