"""Where the probe may find a libcupti, for a program that brings none."""

import sysconfig
from pathlib import Path


def cupti_folders(site_folder: Path | None) -> list[Path]:
    """The site's own folder, then those of NVIDIA's wheels beside this package."""
    packages = Path(sysconfig.get_path("platlib"))
    in_wheels = sorted({library.parent for library in packages.glob("nvidia/*/lib/libcupti.so.*")})
    return [*([site_folder] if site_folder else []), *in_wheels]
