"""The `thetalab` command, and `python -m thetalab`."""

import gc
import sys

from thetalab.cli import COMMANDS

_HELP = """\
The methods of Andrew Ng's Machine Learning course, as PyTorch modules.

Usage: thetalab COMMAND [key=value ...]

{commands}

Examples:
  thetalab train
  thetalab train model=linear data.path=houses.csv data.target=price
  thetalab diagnose model=linear data.path=houses.csv data.target=price
  thetalab predict run=runs/NAME data.path=new.csv out=predictions.csv

`thetalab COMMAND --help` lists a command's options."""


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help", "help"):
        lines = "\n".join(f"  {name:<11}{purpose}" for name, purpose in COMMANDS.items())
        print(_HELP.format(commands=lines))
    elif command == "--version":
        from importlib.metadata import version

        print("thetalab", version("thetalab"))
    else:
        from thetalab.cli.launch import launch

        # Importing torch and Lightning would set off a second of full collections, in vain.
        gc.set_threshold(*gc.get_threshold()[:2], 100)
        status = launch(command, arguments)
        gc.freeze()  # or Python spends most of a second collecting torch's objects as it exits
        sys.exit(status)


if __name__ == "__main__":
    main()
