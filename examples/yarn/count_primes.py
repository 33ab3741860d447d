"""Runs a Python function in several YARN containers: python count_primes.py

This one file is the client, the ApplicationMaster and the worker. Every node needs this Python at
the same path, with Ripstop installed.
"""

import sys
from math import isqrt

from ripstop import hadoop

SCRIPT = [sys.executable, "count_primes.py"]
PARTS, SIZE = 3, 10_000


def count_primes(start, stop):
    return sum(all(n % d for d in range(2, isqrt(n) + 1)) for n in range(max(start, 2), stop))


def client():
    with hadoop.YarnClient.from_configuration() as yarn:
        application = yarn.submit([*SCRIPT, "master"], name="primes", files=[__file__])
        yarn.wait(application)  # raises if it fails
        results = {line for log in yarn.logs(application).values() for line in log.splitlines()}
    if len(results) < PARTS:
        sys.exit("some results are missing; is yarn.log-aggregation-enable set on the cluster?")
    print(sum(int(line.split()[1]) for line in results), "primes below", PARTS * SIZE)


def master():
    waiting, running = list(range(PARTS)), {}
    with hadoop.ApplicationMaster() as am:
        am.request(PARTS)
        for event in am.events():
            match event:
                case hadoop.ContainerAllocated(container):
                    running[container] = waiting.pop()
                    am.start(container, [*SCRIPT, "worker", str(running[container])])
                case hadoop.ContainerCompleted(container) if event.lost:  # preempted, say
                    waiting.append(running.pop(container))
                    am.request(1)
                case hadoop.ContainerCompleted(container) if event.exit_status != 0:
                    am.finish("FAILED", f"part {running[container]}: {event.diagnostics}")


def worker(part):
    start = int(part) * SIZE
    print(part, count_primes(start, start + SIZE))


if __name__ == "__main__":
    role, *arguments = sys.argv[1:] or ["client"]
    {"client": client, "master": master, "worker": worker}[role](*arguments)
