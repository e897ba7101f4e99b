"""Three processes take turns at generated calls on a pipe, and print the results. Usage: pipe_calls.py SEED

Each round begins with enough small calls to earn both ends a loan. None can block, so Linux has one result.
"""

import fcntl
import os
import random
import select
import signal
import sys
import termios
import zlib

ROUNDS, PROCESSES = 30, 3
# Linux counts a pipe's room in pages, so the rounds stay well within it.
MOST_HELD = 24 << 10
rng = random.Random(int(sys.argv[1]))
signal.signal(signal.SIGPIPE, signal.SIG_IGN)
batons = [os.pipe() for _ in range(PROCESSES)]
for number in range(ROUNDS):
    os.mkfifo(f"pipe{number}")
me = next((number for number in range(1, PROCESSES) if not os.fork()), 0)
holder = 0


def step(owner, name, call):
    """Every process comes here, but only one makes the call, after all earlier ones."""
    global holder
    if owner != holder:
        if me == holder:
            os.write(batons[owner][1], b"!")
        elif me == owner:
            os.read(batons[owner][0], 1)
        holder = owner
    if me == owner:
        try:
            result = call()
        except OSError as error:
            result = error.strerror
        print(owner, name, result, flush=True)


class Round:
    def __init__(self, name):
        self.held, self.ends = 0, {}
        for owner in range(PROCESSES):
            step(owner, "open", lambda: self.open(name))

    def open(self, name):
        self.ends = {"r": os.open(name, os.O_RDONLY | os.O_NONBLOCK), "w": os.open(name, os.O_WRONLY)}
        os.set_blocking(self.ends["r"], True)

    def write(self, owner, times=None):
        parts = [rng.randbytes(rng.randint(1, 200)) for _ in range(times or rng.randint(1, 9))]
        if self.held + sum(map(len, parts)) <= MOST_HELD:
            self.held += sum(map(len, parts))
            step(owner, "write", lambda: [os.writev(self.ends["w"], [one[:9], one[9:]]) for one in parts])

    def read(self, owner, sizes=None):
        sizes, possible = sizes or [rng.choice([1, 30, 30, 500, 5000]) for _ in range(rng.randint(1, 5))], []
        for size in sizes:
            possible += [size] * (self.held > 0)
            self.held = max(self.held - size, 0)
        step(owner, "read", lambda: [summary(os.read(self.ends["r"], size)) for size in possible])

    def drain(self, owner):
        def without_waiting():
            os.set_blocking(self.ends["r"], False)
            try:
                return summary(os.read(self.ends["r"], 1 << 16))
            finally:
                os.set_blocking(self.ends["r"], True)

        self.held = 0
        step(owner, "drain", without_waiting)

    def count(self, owner):
        step(owner, "count", lambda: fcntl.ioctl(self.ends["r"], termios.FIONREAD, bytes(4)))

    def poll(self, owner):
        step(owner, "poll", lambda: bool(select.select([self.ends["r"]], [], [], 0)[0]))

    def renumber(self, owner):
        def duplicate_and_close():
            earlier, self.ends[kind] = self.ends[kind], os.dup(self.ends[kind])
            os.close(earlier)

        kind = rng.choice("rw")
        step(owner, "renumber", duplicate_and_close)

    def end(self, writer, reader):
        first, last = rng.sample("rw", 2)
        self.close(first)
        if first == "r":
            step(writer, "write to nobody", lambda: os.write(self.ends["w"], b"lost"))
        else:
            step(reader, "rest", lambda: [summary(os.read(self.ends["r"], 1 << 16)) for _ in range(2)])
        self.close(last)

    def close(self, kind):
        for owner in range(PROCESSES):
            step(owner, "close", lambda: os.close(self.ends[kind]))


def summary(data):
    return len(data), zlib.crc32(data)


for number in range(ROUNDS):
    pipe, writer, reader = Round(f"pipe{number}"), rng.randrange(PROCESSES), rng.randrange(PROCESSES)
    pipe.write(writer, times=80)
    pipe.read(reader, sizes=[20] * 50)
    for _ in range(rng.randrange(8)):
        action = rng.choice([pipe.write, pipe.read] * 3 + [pipe.drain, pipe.count, pipe.poll, pipe.renumber])
        usual = writer if action == pipe.write else reader
        action(usual if rng.random() < 0.7 else rng.randrange(PROCESSES))
    pipe.end(writer, reader)
step(0, "done", lambda: [os.unlink(f"pipe{number}") for number in range(ROUNDS)].count(None))
