"""Prints the CPU seconds until the import, a client and its first step are done.

Its argument is a server's address or a file. With none, it only imports.
"""

import sys
import time

began = time.process_time()
from habitus.client import Habitus  # noqa: E402

marks = [time.process_time()]
for place in sys.argv[1:]:
    habitus = Habitus("ada", **{"api_url" if "://" in place else "database": place})
    marks.append(time.process_time())
    habitus.step("crm", "get")(lambda: 1)()
    marks.append(time.process_time())
    assert habitus.flush() and not any(habitus.health()), habitus.health()
print(*(mark - began for mark in marks))
