"""Gathers the wheels that `scripts/gpu-check --wheels` needs on an x86-64 Linux host."""

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
#: Too large to carry, so the host must have them.
ON_THE_HOST = {
    "lightning",
    "matplotlib",
    "numpy",
    "pandas",
    "pyarrow",
    "scikit-learn",
    "scipy",
    "torch",
    "torchvision",
}
#: pip matches a platform's tag exactly. These serve glibc 2.28 and later, as torch's wheels do.
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 29))]


def requirements() -> list[str]:
    """To build thetalab, run it and test it, less what the host has."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    project = settings["project"]
    lines = project["dependencies"] + project["optional-dependencies"]["test"]
    lines += settings["build-system"]["requires"]
    return [line for line in lines if re.split(r"[^\w.-]", line)[0] not in ON_THE_HOST]


def pip(*arguments: str | Path) -> None:
    if status := subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments]).returncode:
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/gpu-check --pack", description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--python-version", default="3.12", help="the host's; 3.12 by default")
    options, wanted = parser.parse_args(), requirements()
    target = [f"--python-version={options.python_version}", "--only-binary=:all:"]
    target += [f"--platform={platform}" for platform in PLATFORMS]
    with tempfile.TemporaryDirectory() as built:
        # Hydra's parser, which is pure Python, is published only as source.
        pip("wheel", "--wheel-dir", built, *(line for line in wanted if line.startswith("hydra")))
        pip("download", "--dest", options.folder, "--find-links", built, *target, *wanted)
    sizes = [wheel.stat().st_size for wheel in options.folder.glob("*.whl")]
    print(f"{options.folder} has {len(sizes)} wheels, {sum(sizes) / 1e6:.0f} MB in all.")
    print(f"The host must have Python {options.python_version}, {', '.join(sorted(ON_THE_HOST))}.")


if __name__ == "__main__":
    main()
