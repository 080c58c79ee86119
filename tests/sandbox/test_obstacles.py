"""The cause and the remedy that each kind of machine is told."""

import pytest

from replay.runner.sandbox import obstacles

FAILURE = "making namespaces failed: operation not permitted"
APPARMOR = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"


@pytest.mark.parametrize(
    ("files", "release", "cause", "remedy"),
    [
        ({APPARMOR: "1\n"}, "6.8.0-45-generic", "AppArmor", "kernel.apparmor_restrict_unprivileged_userns=0"),
        ({APPARMOR: "1\n", ".dockerenv": ""}, "6.8.0", "container", "--security-opt seccomp=unconfined"),
        ({"proc/sys/user/max_user_namespaces": "0\n"}, "5.14.0", "turned off", "user.max_user_namespaces=15000"),
        ({"proc/sys/kernel/unprivileged_userns_clone": "0\n"}, "6.1.0", "turned off", "userns_clone=1"),
        ({}, "5.4.0-150-generic", "Linux 5.12 or later, and this is 5.4.0", ""),
        ({APPARMOR: "0\n"}, "6.8.0", FAILURE, ""),
    ],
    ids=["ubuntu", "docker on ubuntu", "no namespaces", "debian", "old kernel", "unknown"],
)
def test_a_failure_is_explained_by_the_machine_s_settings(tmp_path, files, release, cause, remedy):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = obstacles.behind(FAILURE, tmp_path, release)
    assert cause in found.cause
    assert remedy in found.remedy
    assert bool(remedy) == bool(found.remedy)


def test_macos_is_told_that_it_needs_linux(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    assert obstacles.of_system().cause == "it needs Linux, and this is macOS"
