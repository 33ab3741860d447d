"""Builds the executors against the site's own Hadoop, and installs the launcher and its rule."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

import ripstop
from ripstop.hadoop import Configuration
from ripstop.hadoop.conf.credentials import uses_kerberos
from ripstop.hadoop.conf.services import RESOURCE_MANAGER
from ripstop.integrations.launcher import stable_path
from ripstop.integrations.yarn import YarnSetupError
from ripstop.integrations.yarn.account import Account, configuration_paths
from ripstop.plumbing.files import replace_file

JAR, LAUNCHER = "ripstop-yarn.jar", "launch"
SUDO_RULE = Path("/etc/sudoers.d/ripstop-yarn")

_SOURCES = Path(__file__).with_name("java")
_PLAIN = re.compile(r"[A-Za-z0-9_./-]+")
_RULE = """\
# Lets the NodeManager start containers in their own network namespaces, as its own user.
Defaults!{launcher} env_reset, !setenv, !requiretty, !use_pty, !pam_session, !pam_setcred
"{user}" ALL = (root) NOPASSWD: {launcher}
"""


def install(user: str, conf: Path, classpath: str | None, folder: Path, socket: Path) -> list[Path]:
    """Returns the files. Everything is checked and built before any is written."""
    account = Account.find(user)
    conf, folder = conf.absolute(), folder.absolute()
    launcher = folder / LAUNCHER
    for text in (user, str(folder)):
        if not _PLAIN.fullmatch(text):
            raise YarnSetupError(f"{text!r} cannot go in a sudo rule; use letters, digits, '-_./'")
    _require_resource_manager(Configuration(conf))
    code = [Path(sys.executable), Path(ripstop.__file__)]
    account.require_cannot_change([folder, *code, *configuration_paths(conf)])

    python = stable_path(sys.executable)
    start = [python, "-I", "-m", f"{__package__}.launch", str(conf), str(socket.absolute())]
    rule = _RULE.format(user=user, launcher=launcher).encode()
    _run(_program("visudo", "install sudo"), "-cqf", "-", given=rule)
    sudo = _program("sudo", "install it")
    classpath = classpath or _run(_program("yarn", "give --classpath"), "classpath").strip()
    jar = _build(classpath, f"{sudo}\n{launcher}\n")

    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)
    replace_file(folder / JAR, jar, 0o644)
    replace_file(launcher, f'#!/bin/sh\nexec {shlex.join(start)} "$@"\n'.encode(), 0o755)
    SUDO_RULE.parent.mkdir(parents=True, exist_ok=True)
    replace_file(SUDO_RULE, rule, 0o440)
    return [folder / JAR, launcher, SUDO_RULE]


def _require_resource_manager(site: Configuration) -> None:
    """Else every container would fail, later and one by one."""
    RESOURCE_MANAGER.locate(site)
    if uses_kerberos(site) and find_spec("gssapi") is None:
        raise YarnSetupError(
            "this cluster uses Kerberos, and Ripstop was installed without it; "
            "run `packaging/install.sh --kerberos`"
        )


def _build(classpath: str, paths: str) -> bytes:
    javac = _program("javac", "install a JDK")
    with tempfile.TemporaryDirectory() as scratch:
        # Java 8, so that it loads in any JVM that runs Hadoop.
        flags = ["-source", "8", "-target", "8", "-proc:none", "-nowarn", "-cp", classpath]
        try:
            _run(javac, *flags, "-d", scratch, *map(str, _SOURCES.glob("*.java")))
        except YarnSetupError as error:
            raise YarnSetupError(
                f"{error}\nthe class path must have the jars of a Hadoop 3.4 NodeManager"
            ) from None
        with zipfile.ZipFile(Path(scratch, JAR), "w") as jar:
            jar.writestr("ripstop/yarn/paths", paths)
            for compiled in Path(scratch).rglob("*.class"):
                jar.write(compiled, compiled.relative_to(scratch))
        return Path(scratch, JAR).read_bytes()


def _program(name: str, cure: str) -> str:
    if found := shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"):
        return found
    raise YarnSetupError(f"{name} is not on the PATH; {cure}")


def _run(*command: str, given: bytes = b"") -> str:
    result = subprocess.run(command, input=given, capture_output=True, check=False)
    if result.returncode:
        first = result.stderr.decode(errors="replace").splitlines()[:6]
        raise YarnSetupError("\n".join([f"{command[0]} failed:", *first]))
    return os.fsdecode(result.stdout)
