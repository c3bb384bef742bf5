"""Which folders are the training, validation and test parts, and which only wrap others."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from thetalab.data.table import fold

#: "predict" holds pictures without labels.
PART_FOLDERS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("pred", "predict", "prediction", "unlabelled", "unlabeled"), "predict"),
}
_PARTS = list(dict.fromkeys(PART_FOLDERS.values()))
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ENDING = re.compile(r"(data)?(sets?)?$|(images|imgs)$")


@dataclass
class Folder:
    path: Path
    #: The files that count, at any depth.
    files: list[Path]

    def labels(self) -> list[str]:
        """The subfolder that each file is in, or "" for a loose one."""
        depth = len(self.path.parts)
        return [file.parts[depth] if len(file.parts) > depth + 1 else "" for file in self.files]

    def classes(self) -> set[str]:
        return set(map(fold, set(self.labels()))) - {""}

    def children(self) -> list["Folder"]:
        inside = defaultdict(list)
        for label, file in zip(self.labels(), self.files, strict=True):
            inside[label].append(file)
        return [Folder(self.path / name, files) for name, files in inside.items() if name]

    def unwrapped(self) -> "Folder":
        """The folder whose subfolders are the classes. A lone folder of files is a class."""
        inner = self
        while len(children := inner.children()) == 1 and children[0].files == self.files:
            inner = children[0]
        if len(children) > 1:
            return inner
        return self if inner.path.name != self.path.name else inner


def find_parts(root: Folder) -> dict[str, Folder]:
    """The parts in this folder or inside its wrappers, or nothing if it is not divided."""
    children = root.children()
    named = defaultdict(list)
    for child in children:
        named[_part_and_rest(child.path.name)[0]].append(child)
    parts = {part: own for part in _PARTS if (own := _plainest(named[part]))}
    if len(children) == 1 and len(inner := find_parts(children[0])) > 1:
        return inner
    if "train" not in parts:
        return {}
    # A class may be called train too. Its pictures are loose, or its neighbours are no parts.
    if parts["train"].classes():
        is_divided = len(parts) > 1 or len(children) == 1
    else:
        is_alike = len({_part_and_rest(child.path.name)[1] for child in children}) == 1
        is_divided = is_alike and len(parts) == len(children) > 1
    return {part: folder.unwrapped() for part, folder in parts.items()} if is_divided else {}


def _plainest(folders: list[Folder]) -> Folder | None:
    """Of train and train_augmented, the first. Of toy_train and steam_train, neither."""
    plain = [folder for folder in folders if not _part_and_rest(folder.path.name)[1]]
    return folders[0] if len(folders) == 1 else next(iter(plain), None)


def _part_and_rest(name: str) -> tuple[str, str]:
    """The one part that a name such as seg_train or TestSet speaks of, and its other words."""
    words = [_ENDING.sub("", word.lower()) for word in _WORD.findall(name)]
    if name.lower() in PART_FOLDERS:
        words = [name.lower()]
    parts = {PART_FOLDERS[word] for word in words if word in PART_FOLDERS}
    rest = "".join(word for word in words if word not in PART_FOLDERS)
    return (parts.pop() if len(parts) == 1 else ""), rest


def part_named(name: str) -> str:
    """The part with labels that a name means and says no more than, or ""."""
    part, rest = _part_and_rest(name)
    return "" if rest or part == "predict" else part
