"""thetalab ocr"""

import sys
from collections.abc import Iterator
from dataclasses import astuple, fields
from pathlib import Path

from PIL import Image

from thetalab.apps.ocr.model import PhotoOCR
from thetalab.apps.ocr.reading import Reader, annotated, pages
from thetalab.apps.ocr.recognition import Word
from thetalab.cli.settings import Settings, refuse_unknown
from thetalab.cli.terminal import say
from thetalab.data.output import write_csv
from thetalab.data.readers.images import image_files
from thetalab.errors import UserError, counted
from thetalab.files import writing
from thetalab.report.tables import printable
from thetalab.runs import load
from thetalab.runs.folder import check_output, check_way_to

_READER_KEYS = ("word_list", "cropped", "min_confidence")
_SUFFIX = ".words.jpg"


def main(settings: Settings) -> None:
    refuse_unknown(settings, ("run", "data", "out", "annotate", "device", *_READER_KEYS))
    if not isinstance(settings["data"], dict):
        raise UserError("Give data.path=PHOTO or data.path=FOLDER.")
    refuse_unknown(settings["data"], ["path"], "data.")
    source, out = (Path(str(p)).expanduser() for p in (settings["data"]["path"], settings["out"]))
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise UserError(f"Cannot write to {out}. Give out a .csv file name.")
    if settings["annotate"] not in (True, False):
        raise UserError(f"annotate must be true or false, not {settings['annotate']!r}.")
    check_output(str(out), str(settings["run"]))
    images = _images(source)
    model = load(str(settings["run"]), settings["device"]).module_
    if not isinstance(model, PhotoOCR):
        raise UserError(f"{settings['run']} is no OCR run. Make one: thetalab train experiment=ocr")
    reader = Reader(model, **{key: settings[key] for key in _READER_KEYS})
    if reader.listed and out.exists() and out.samefile(Path(settings["word_list"]).expanduser()):
        raise UserError(f"{out} is the word list, which is never overwritten. Choose another out.")
    folder = out.with_name(f"{out.stem}_annotated") if settings["annotate"] else None

    counts, unreadable = list[int](), list[str]()

    def rows() -> Iterator[tuple[object, ...]]:
        for name, image in _readable(images, unreadable):
            words = reader(image)
            counts.append(len(words))
            if folder is not None:
                check_way_to(copy := folder / (name + _SUFFIX))
                copy.parent.mkdir(parents=True, exist_ok=True)
                with writing(copy) as file:
                    annotated(image, words).save(file, "JPEG", quality=90)
            # A file name need not be valid Unicode.
            yield from ((name.encode(errors="replace").decode(), *astuple(w)) for w in words)
        if not counts:
            raise UserError(f"No picture could be read from {source}. Give PNG or JPEG files.")

    out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(out, ["image", *(field.name for field in fields(Word))], rows())
    say(f"Wrote {counted(sum(counts), 'word')} from {counted(len(counts), 'picture')} to {out}")
    if folder is not None:
        say(f"Annotated pictures: {folder}")
    if unreadable:
        say(f"Skipped {counted(len(unreadable), 'unreadable file')}.", "yellow")


def _readable(files: dict[str, Path], unreadable: list[str]) -> Iterator[tuple[str, Image.Image]]:
    """Every page, by name. A file that cannot be read is named and passed over."""
    for name, path in files.items():
        try:
            yield from ((name + page, image) for page, image in pages(path))
        except UserError as error:
            unreadable.append(name)
            print(f"Skipped: {printable(str(error))}", file=sys.stderr)


def _images(source: Path) -> dict[str, Path]:
    """By name. A folder's annotated copies from an earlier call are left out."""
    if source.is_file():
        return {source.name: source}
    found, note = image_files(source)
    if note:
        say(printable(note), "yellow")
    if not (found := [path for path in found if not path.name.endswith(_SUFFIX)]):
        raise UserError(
            f"There is no picture at {source}. Give data.path one, or a folder of them."
        )
    return {path.relative_to(source).as_posix(): path for path in found}
