"""The calls to Linux that Python lacks. Each raises an OSError whose `filename` says what was tried."""

import ctypes
import os

# From linux/sched.h
NEW_MOUNTS, NEW_HOST_NAME, NEW_IPC = 0x20000, 0x4000000, 0x8000000
NEW_USERS, NEW_PROCESSES, NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
# From linux/mount.h
NO_SUID, NO_DEVICES, NO_PROGRAMS, BIND, RECURSIVE, PRIVATE = 0x2, 0x4, 0x8, 0x1000, 0x4000, 0x40000
MNT_DETACH, MOUNT_ATTR_RDONLY = 2, 1
AT_FDCWD, AT_RECURSIVE = -100, 0x8000
SYS_MOUNT_SETATTR = 442  # C libraries before 2022 have no function for it
PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None, use_errno=True)


def _call(tried: str, function: str, *arguments: str | bytes | int | None) -> None:
    spelt = [os.fsencode(each) if isinstance(each, str) else each for each in arguments]
    if getattr(_libc, function)(*(ctypes.c_long(each) if isinstance(each, int) else each for each in spelt)) < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), tried)


def enter_new_namespaces() -> None:
    kinds = NEW_USERS | NEW_MOUNTS | NEW_PROCESSES | NEW_NETWORK | NEW_IPC | NEW_HOST_NAME
    _call("making namespaces", "unshare", kinds)


def end_with_parent(signal_number: int) -> None:
    _call("following the parent process", "prctl", PR_SET_PDEATHSIG, signal_number, 0, 0, 0)


def keep_mounts_private() -> None:
    _call("making mounts private", "mount", None, "/", None, RECURSIVE | PRIVATE, None)


def mount(kind: str, place: str, options: str = "", flags: int = 0) -> None:
    _call(f"mounting {kind}", "mount", kind, place, kind, flags, options)


def bind(source: str, place: str, read_only: bool = False) -> None:
    """Show a file or a folder, with the mounts below it, at another place too."""
    _call("making a bind mount", "mount", source, place, None, BIND | RECURSIVE, None)
    if read_only:
        change = bytes((ctypes.c_uint64 * 4)(MOUNT_ATTR_RDONLY))
        _call("making a mount read-only", "syscall", SYS_MOUNT_SETATTR, AT_FDCWD, place, AT_RECURSIVE, change, 32)


def change_root(new: str, place_for_old: str) -> None:
    """Unlike after `chroot`, a program can then make a sandbox of its own."""
    _call("changing the root", "pivot_root", new, place_for_old)


def detach(place: str) -> None:
    _call("unmounting", "umount2", place, MNT_DETACH)
