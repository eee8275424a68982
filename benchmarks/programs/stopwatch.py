"""Run a command, then print its seconds, CPU seconds, peak bytes and exit code.

Linux starts a child's peak memory at its parent's, so the parent must be this small.
"""

import os
import sys
import time

start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
print(f"\n{seconds} {cpu} {usage.ru_maxrss * 1024} {os.waitstatus_to_exitcode(status)}")
