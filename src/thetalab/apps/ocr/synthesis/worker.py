"""The main script of a loader's worker. It runs before the seconds that importing torch takes."""

import signal


def ignore_signals(*_: object) -> None:
    """They reach every process of a job, and training needs the rest of the epoch to save it."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


if __name__ == "__mp_main__":  # as multiprocessing names the script in a spawned process
    ignore_signals()
