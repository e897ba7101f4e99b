"""Makes seeded file calls from three processes in turn, and prints each result. Usage: SEED FOLDER."""

import errno
import fcntl
import mmap
import os
import random
import stat
import sys
import zlib

PROCESSES, TURNS = 3, 90
NAMES = ["a", "b", "c", "d", "d/a", "d/e", "d/e/b", "d/../a", "a/", "d/", "l", "l/a", "."]
SIZES = [0, 1, 17, 4096, 5000, 70_000, 300_000, 900_000]
MODES = [os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR]
EXTRAS = [os.O_CREAT, os.O_CREAT, os.O_APPEND, os.O_TRUNC, os.O_EXCL, os.O_NOFOLLOW]


def described(status):
    """Without what differs between Linux's own file systems."""
    is_folder = stat.S_ISDIR(status.st_mode)
    return oct(status.st_mode), None if is_folder else (status.st_size, status.st_nlink)


def choices(rng, held):
    name, other, slot = rng.choice(NAMES), rng.choice(NAMES), rng.randrange(len(held))
    file, size, offset = held[slot], rng.choice(SIZES), rng.randrange(400_000)

    def reopen():
        new = os.open(name, rng.choice(MODES) | sum(set(rng.sample(EXTRAS, 2))), 0o666)
        if stat.S_ISDIR(os.fstat(new).st_mode):
            return os.close(new)
        os.close(file)
        held[slot] = new

    def through_a_mapping():
        with mmap.mmap(file, 0) as memory:
            memory[offset % len(memory)] = 7
            return zlib.crc32(memory), zlib.crc32(os.pread(file, 1 << 22, 0))

    def lock():
        kind = rng.choice([fcntl.LOCK_SH, fcntl.LOCK_EX]) | fcntl.LOCK_NB
        fcntl.lockf(file, rng.choice([kind, kind, fcntl.LOCK_UN]), size, offset)

    def set_time():
        os.utime(file, ns=(offset, offset))
        return os.fstat(file).st_mtime_ns

    return {
        "open": (6, reopen),
        "write": (6, lambda: os.write(file, rng.randbytes(size))),
        "writes": (2, lambda: [os.write(file, rng.randbytes(3000)) for _ in range(150)][-1]),
        "read": (6, lambda: zlib.crc32(os.read(file, size))),
        "reads": (2, lambda: zlib.crc32(b"".join(os.read(file, 3000) for _ in range(150)))),
        "pwrite": (3, lambda: os.pwrite(file, rng.randbytes(size), offset)),
        "pread": (3, lambda: zlib.crc32(os.pread(file, size, offset))),
        "writev": (1, lambda: os.writev(file, [b"x" * size, b"", b"y"])),
        "seek": (4, lambda: os.lseek(file, offset - 100_000, rng.randrange(3))),
        "tell": (3, lambda: os.lseek(file, 0, os.SEEK_CUR)),
        "ftruncate": (2, lambda: os.ftruncate(file, offset)),
        "fstat": (3, lambda: described(os.fstat(file))),
        "mmap": (1, through_a_mapping),
        "lockf": (2, lock),
        "flock": (2, lambda: fcntl.flock(file, rng.choice([1, 2, 8]) | fcntl.LOCK_NB)),
        "utime": (1, set_time),
        "truncate": (1, lambda: os.truncate(name, offset)),
        "chmod": (1, lambda: os.chmod(name, 0o700 | offset & 0o77)),
        "stat": (2, lambda: described(os.stat(name))),
        "lstat": (1, lambda: described(os.lstat(name))),
        "mkdir": (2, lambda: os.mkdir(name)),
        "rmdir": (1, lambda: os.rmdir(name)),
        "unlink": (1, lambda: os.unlink(name)),
        # Versions of Linux differ in which error a slash at the end of the new name gives.
        "rename": (3, lambda: os.rename(name, other.rstrip("/"))),
        "link": (2, lambda: os.link(name, other)),
        "symlink": (1, lambda: os.symlink(rng.choice("abdl"), other)),
        "readlink": (1, lambda: os.readlink(name)),
        "listdir": (2, lambda: sorted(os.listdir(name))),
    }, (name, other, slot, size, offset)


def take_turn(rng, held):
    for _ in range(rng.randint(1, 6)):
        calls, arguments = choices(rng, held)
        (call,) = rng.choices(list(calls), [weight for weight, _ in calls.values()])
        try:
            result = calls[call][1]()
        except OSError as error:
            result = errno.errorcode[error.errno]
        except ValueError as error:
            result = error
        os.write(1, f"{call} {arguments}: {result}\n".encode())


def main(seed, folder):
    os.mkdir(folder)
    os.chdir(folder)
    held = [os.open(name, os.O_RDWR | os.O_CREAT, 0o666) for name in "aabbc"]
    batons = [os.pipe() for _ in range(PROCESSES)]
    os.write(batons[0][1], b".")
    number = next((number for number in range(1, PROCESSES) if os.fork() == 0), 0)
    # A process that ends drops its locks, so all stay for one more round.
    for turn in range(TURNS + 1):
        os.read(batons[number][0], 1)
        if turn < TURNS:
            take_turn(random.Random(f"{seed} {number} {turn}"), held)
        os.write(batons[(number + 1) % PROCESSES][1], b".")
    if number == 0:
        assert [os.wait()[1] for _ in range(1, PROCESSES)] == [0] * (PROCESSES - 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
