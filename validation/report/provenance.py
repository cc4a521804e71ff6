"""The source digests and environment of a report. The result contains no path, host name or user name."""

import hashlib
import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from threadpoolctl import threadpool_info

import validation

DISTRIBUTION = "evidence-core"
# Workers import both packages from this directory.
IMPORT_ROOT = Path(__file__).resolve().parents[2]
PACKAGES = {name: IMPORT_ROOT / name for name in ("evidence_core", "validation")}
SOURCE_SUFFIXES = {".py", ".json", ".css", ".js", ".html"}


def collect_provenance() -> dict[str, Any]:
    commit, is_dirty = _get_commit()
    return {
        "version": validation.__version__,
        "digests": hash_packages(),
        "commit": commit,
        "dirty": is_dirty,
        **describe_environment(),
    }


def hash_packages() -> dict[str, str]:
    return {name: hash_directory(directory) for name, directory in PACKAGES.items()}


def list_source_files(directory: Path) -> list[str]:
    names = (path.relative_to(directory) for path in directory.rglob("*") if path.suffix in SOURCE_SUFFIXES)
    return sorted(name.as_posix() for name in names if not any(part.startswith(".") for part in name.parts))


def hash_directory(directory: Path) -> str:
    """Return the SHA-256 of the listing that `sha256sum` would print for the source files in `directory`."""
    listing = "".join(f"{hash_file(directory / name)}  {name}\n" for name in list_source_files(directory))
    return hashlib.sha256(listing.encode()).hexdigest()


def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n").replace(b"\r", b"\n")).hexdigest()


def describe_environment() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "processor": _describe_processor(),
        "blas": _describe_blas(),
        "packages": list_dependency_versions(),
    }


def list_dependency_versions() -> dict[str, str]:
    """Return the installed version of every direct and transitive dependency."""
    # The oracles' libraries are listed too, for a checkout that is on sys.path but not installed.
    pending = [(name, "") for name in (DISTRIBUTION, "pymc", "arviz", "hypothesis", "python-flint")]
    visited, versions = set(), {}
    while pending:
        name, extra = key = pending.pop()
        if key in visited:
            continue
        visited.add(key)
        for distribution in list(metadata.distributions(name=name))[:1]:
            versions[name] = distribution.version
            for requirement in map(Requirement, distribution.requires or ()):
                if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                    pending += [
                        (canonicalize_name(requirement.name), required_extra)
                        for required_extra in ("", *requirement.extras)
                    ]
    return {name: versions[name] for name in sorted(versions) if name != DISTRIBUTION}


def _describe_processor() -> str:
    """Name NumPy's SIMD extensions and the C library, which determine the last digit of exp and log."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"].get("found", ())
    return " ".join([*extensions, *platform.libc_ver()]).strip()


def _describe_blas() -> list[str]:
    """Name the BLAS library of NumPy and of SciPy, and the kernel selected for this processor."""
    kernels = {pool["version"]: pool.get("architecture") for pool in threadpool_info() if pool["user_api"] == "blas"}
    descriptions = []
    for package in (np, scipy):
        build_info = package.show_config(mode="dicts")["Build Dependencies"]["blas"]
        version = build_info.get("version", "unknown")
        kernel = f" ({kernels[version]})" if kernels.get(version) else ""
        descriptions.append(f"{package.__name__}: {build_info['name']} {version}{kernel}")
    return descriptions


def _get_commit() -> tuple[str | None, bool | None]:
    """Return the commit and whether the source differs from it. Each is None if unknown."""
    root = PACKAGES["validation"].parent
    # Without this test, git would find the repository of any project that contains the virtual environment.
    if (root / ".git").exists():
        try:
            commit, changes = (
                subprocess.run(["git", "-C", root, *arguments], capture_output=True, text=True, check=True).stdout
                for arguments in (["rev-parse", "HEAD"], ["status", "--porcelain", "--", *PACKAGES, "pyproject.toml"])
            )
        except (OSError, subprocess.CalledProcessError):
            return None, None
        return commit.strip(), bool(changes)
    for distribution in metadata.distributions(name=DISTRIBUTION, path=[str(root)]):
        return json.loads(distribution.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id"), None
    return None, None
