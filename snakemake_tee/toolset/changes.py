"""Hears from Linux whether anything on this machine has changed the folders that surveys have listed."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_USERS_WATCHES = Path("/proc/sys/fs/inotify/max_user_watches")


@dataclass(frozen=True)
class Watch:
    """An inotify instance, to which the native survey adds each folder."""

    descriptor: int
    most_folders: int

    @classmethod
    def open(cls) -> "Watch | None":
        """None if Linux has no instance to spare. It takes at most a quarter of the user's watches."""
        # An owner's machine, which need not be Linux, has no use for it.
        import ctypes

        with suppress(OSError):
            most_folders = int(_USERS_WATCHES.read_text()) // 4
            if (descriptor := ctypes.CDLL(None).inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) >= 0:
                return cls(descriptor, most_folders)
        return None

    def has_heard_of_a_change(self) -> bool:
        """Since it was last asked."""
        has_heard = False
        with suppress(BlockingIOError):
            while os.read(self.descriptor, 1 << 16):
                has_heard = True
        return has_heard
