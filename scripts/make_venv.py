"""Makes .venv for scripts/setup. It borrows this interpreter's packages if torch is among them.

venv's own --system-site-packages would not do: from within a virtual environment, it lends the
packages of the Python that the environment was made from.
"""

import re
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"


def release(text: str) -> list[int]:
    """[2, 9] from 2.9.1+cu128 or from torch>=2.9."""
    return [int(number) for number in re.findall(r"\d+", text)[:2]]


def suitable_torch() -> str | None:
    """Its version, if this interpreter has one."""
    try:
        found = version("torch")
    except PackageNotFoundError:
        return None
    required = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    (lowest,) = (line for line in required["dependencies"] if line.startswith("torch>="))
    if release(found) >= release(lowest):
        return found
    print(f"{sys.executable} has torch {found}, and thetalab needs {lowest}.", file=sys.stderr)
    return None


def main() -> None:
    torch = suitable_torch()
    # Debian's Python comes without ensurepip, but pip can be borrowed too.
    borrows_pip = torch and find_spec("pip") and not find_spec("ensurepip")
    venv.create(VENV, clear=True, symlinks=True, with_pip=not borrows_pip)
    if not torch:
        return
    print(f"Using the torch {torch} that {sys.executable} has.", file=sys.stderr)
    lent = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    # This clone's code goes first, since the interpreter may have another thetalab.
    lines = [f"import sys; sys.path.append({str(ROOT / 'src')!a})"]
    lines += [f"import site; site.addsitedir({path!a})" for path in lent]
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(VENV)}))
    (packages / "borrowed.pth").write_text("\n".join(lines) + "\n")
    # Otherwise pip would replace torch, to suit the newest torchvision.
    (VENV / "constraints.txt").write_text(f"torch=={torch}\n")


if __name__ == "__main__":
    main()
