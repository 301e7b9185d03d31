"""What a Linux binary needs of the system that runs it."""

import platform
import re
import subprocess
from pathlib import Path

# Every distribution that pip calls manylinux has these.
SYSTEM = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s)|ld-linux[-\w]*)\.so[.\d]*")
# The first glibc that reads packed relocations, which some linkers write by default.
PACKED = 36


def _headers(binary: Path) -> str:
    return subprocess.check_output(["objdump", "--private-headers", binary], text=True)


def foreign(binary: Path) -> list[str]:
    """The libraries and folders that it needs, and that another machine may lack."""
    needs = re.findall(r"^\s*(?:NEEDED|RPATH|RUNPATH)\s+(.+)$", _headers(binary), re.MULTILINE)
    return [need for need in needs if not SYSTEM.fullmatch(need)]


def platform_tag(binary: Path) -> str:
    """Names the oldest glibc on which it runs, so that pip picks the other wheel on an older one."""
    headers = _headers(binary)
    minors = [int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", headers)]
    if "GLIBC_ABI_DT_RELR" in headers:
        minors.append(PACKED)
    return f"manylinux_2_{max(minors)}_{platform.machine()}"
