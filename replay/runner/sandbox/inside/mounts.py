"""The sandbox's files: each of the machine's folders at its own path, under a layer in memory that takes the writes."""

import os
import stat

from . import kernel

# While the sandbox is built, the root is a folder in memory that holds these.
OLD = "/old"  # the machine's files
NEW = "/new"  # the sandbox's
LAYERS = "/layers"  # a numbered folder for each layer, with its `files` and a link to their `place`
FRAME = f"{LAYERS}/0/files"  # the folders that cannot have a layer, because something is mounted below them

MADE_ANEW = ("/proc", "/sys", "/dev")
DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
MOST_BYTES_COPIED = 1 << 20  # of a file in the frame. A larger one is read-only
PROC_FLAGS = kernel.NO_SUID | kernel.NO_DEVICES | kernel.NO_PROGRAMS


def enter_layered_root(folder: str, writable: list[str]) -> int:
    """Leave the machine's files for the sandbox's. Gives a descriptor of `LAYERS`, which outlives the sandbox.

    `folder` is where the agent works, and `writable` are the other folders in which it must be able to write.
    """
    kernel.keep_mounts_private()
    layout = Layout(folder, writable)
    terminal = next((os.ttyname(each) for each in range(3) if _is_named_terminal(each)), None)
    name_servers = os.path.realpath("/etc/resolv.conf")

    kernel.mount("tmpfs", "/dev", "mode=755")  # any folder would do, since changing the root uncovers it again
    for each in (OLD, NEW, FRAME):
        os.makedirs("/dev" + each)
    kernel.change_root("/dev", "/dev" + OLD)
    os.symlink("/", f"{LAYERS}/0/place")
    kernel.bind(FRAME, NEW)

    layout.show_children("")
    _mount_kernel_folders()
    _mount_devices(terminal)
    if os.path.isdir(f"{OLD}/dev/shm") and not os.path.islink(f"{OLD}/dev/shm"):
        layout.show("/dev/shm")
    _use_our_name_server(name_servers)
    _make_alike(NEW, "/")

    layers = os.open(LAYERS, os.O_RDONLY)
    os.chdir(NEW)
    kernel.change_root(".", ".")
    kernel.detach(".")
    os.chdir(folder)
    return layers


class Layout:
    """Shows the machine's files below `NEW`."""

    def __init__(self, folder: str, writable: list[str]) -> None:
        self._needed = {folder, *_folders_above(folder)}
        self._writable = sorted({each for path in (folder, *writable) for each in (path, *_folders_above(path))})
        mounts = _mounts()
        self._above_mounts = {each for place in mounts for each in _folders_above(place)}
        self._on_demand = {place for place, kind in mounts.items() if kind == "autofs"}  # a look would mount them
        self._layers = 0

    def show_children(self, folder: str) -> None:
        try:
            children = [f"{folder}/{name}" for name in os.listdir(f"{OLD}{folder}/")]
        except PermissionError:  # such as a /home in which users may only pass through to their own
            children = [path for path in self._writable if path.rpartition("/")[0] == folder]
        for path in children:
            if path in MADE_ANEW or (path in self._on_demand and path not in self._above_mounts):
                os.mkdir(NEW + path)
                continue
            try:
                self.show(path)
            except OSError:  # it is closed to this user, or its file system takes no layer
                if path in self._needed:
                    raise

    def show(self, path: str) -> None:
        """Sockets, pipes and devices are left out. Those under a layer lead nowhere."""
        found = os.lstat(OLD + path)
        if stat.S_ISDIR(found.st_mode):
            os.mkdir(NEW + path)
            if path in self._above_mounts:
                self.show_children(path)
                _make_alike(NEW + path, path)
            else:
                self._lay_over(path)
        elif stat.S_ISLNK(found.st_mode):
            os.symlink(os.readlink(OLD + path), NEW + path)
            _make_alike(NEW + path, path)
        elif stat.S_ISREG(found.st_mode):
            _show_file(path, found)

    def _lay_over(self, folder: str) -> None:
        self._layers += 1
        layer = f"{LAYERS}/{self._layers}"
        for each in (layer, f"{layer}/files", f"{layer}/work"):
            os.mkdir(each)
        os.symlink(folder, f"{layer}/place")
        # Linux cannot bring another owner's folder into the layer, which it must do before any write below it.
        below = [path for path in self._writable if path.startswith(folder + "/")]
        made = {path: f"{layer}/files{path.removeprefix(folder)}" for path in below}
        for stand_in in made.values():
            os.mkdir(stand_in)
        for path, stand_in in (*made.items(), (folder, f"{layer}/files")):
            _make_alike(stand_in, path)
        os.chdir(OLD + folder)  # so that no comma or colon in its name is read as a part of the options
        kernel.mount("overlay", NEW + folder, f"lowerdir=.,upperdir={layer}/files,workdir={layer}/work,userxattr")


def _show_file(path: str, found: os.stat_result) -> None:
    is_copied = found.st_size <= MOST_BYTES_COPIED and os.access(OLD + path, os.R_OK)
    with open(NEW + path, "wb") as copy:
        if is_copied and found.st_size:
            with open(OLD + path, "rb") as original:
                copy.write(original.read())
    _make_alike(NEW + path, path)
    if not is_copied:
        kernel.bind(OLD + path, NEW + path, read_only=True)


def _make_alike(stand_in: str, path: str) -> None:
    """Give a file or folder the mode and times of the machine's at `path`, and its owner if we may."""
    original = os.lstat(OLD + path)
    mode = stat.S_IMODE(original.st_mode)
    try:
        os.chown(stand_in, original.st_uid, original.st_gid, follow_symlinks=False)
    except OSError:  # it stays ours, so its owner must have only the rights that we have outside
        rights = sum(right for right in (os.R_OK, os.W_OK, os.X_OK) if os.access(OLD + path, right))
        mode = mode & ~stat.S_IRWXU | rights << 6
    if not stat.S_ISLNK(original.st_mode):
        os.chmod(stand_in, mode)
    os.utime(stand_in, ns=(original.st_atime_ns, original.st_mtime_ns), follow_symlinks=False)


def _mount_kernel_folders() -> None:
    kernel.mount("proc", f"{NEW}/proc", flags=PROC_FLAGS)
    if os.path.isdir(f"{OLD}/sys"):
        kernel.bind(f"{OLD}/sys", f"{NEW}/sys", read_only=True)
    _continue_process_ids()
    if os.geteuid() == 0:
        for settings in (f"{NEW}/proc/{name}" for name in ("sys", "sysrq-trigger", "irq", "bus")):
            if os.path.exists(settings):
                kernel.bind(settings, settings, read_only=True)
        # A sandbox inside this one may mount its /proc only if a whole one is mounted somewhere. /dev will hide it.
        os.mkdir(f"{NEW}/dev/proc")
        kernel.mount("proc", f"{NEW}/dev/proc", flags=PROC_FLAGS)


def _continue_process_ids() -> None:
    """Have this sandbox's ids follow the machine's. The hook takes a text with the agent's id for one that varies."""
    try:
        with open(f"{NEW}/proc/sys/kernel/ns_last_pid", "w") as last:
            last.write(os.readlink(f"{OLD}/proc/self"))
    except OSError:  # not every kernel has the file
        return


def _mount_devices(terminal: str | None) -> None:
    devices = f"{NEW}/dev"
    kernel.mount("tmpfs", devices, "mode=755")
    sources = {name: f"{OLD}/dev/{name}" for name in DEVICES} | ({"console": OLD + terminal} if terminal else {})
    for name, source in sources.items():
        if os.path.exists(source):
            os.mknod(f"{devices}/{name}")
            kernel.bind(source, f"{devices}/{name}")
    for name, target in DEVICE_LINKS.items():
        os.symlink(target, f"{devices}/{name}")
    os.mkdir(f"{devices}/pts")
    kernel.mount("devpts", f"{devices}/pts", "newinstance,ptmxmode=666,mode=620")


def _use_our_name_server(settings_file: str) -> None:
    """With no such file, programs ask on loopback anyway."""
    if os.path.isfile(NEW + settings_file):
        with open("/resolv.conf", "w") as ours:
            ours.write("nameserver 127.0.0.1\n")
        kernel.bind("/resolv.conf", NEW + settings_file)


def _is_named_terminal(descriptor: int) -> bool:
    try:
        return bool(os.ttyname(descriptor))
    except OSError:
        return False


def _mounts() -> dict[str, str]:
    """The kind of file system at each place where one is mounted."""
    with open("/proc/self/mounts", "rb") as table:
        rows = [line.split(b" ") for line in table]
    return {_unescaped(place): os.fsdecode(kind) for _, place, kind, *_ in rows}


def _unescaped(place: bytes) -> str:
    """The table of mounts spells a space, for one, as \\040."""
    first, *others = place.split(b"\\")
    return os.fsdecode(first + b"".join(bytes([int(each[:3], 8)]) + each[3:] for each in others))


def _folders_above(path: str) -> list[str]:
    """For /a/b/c, they are /a and /a/b."""
    return [path[:at] for at, letter in enumerate(path) if at and letter == "/"]
