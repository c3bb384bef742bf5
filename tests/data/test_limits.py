"""Stated limits refuse before allocating, and reading a CSV file imports little."""

import gzip
import struct
import subprocess
import sys
import weakref
import zlib

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet
from scipy.io import savemat

from thetalab.data import dataset
from thetalab.errors import UserError

UNDER_A_CAP = """
import re, resource, sys
from thetalab.data import DataOptions, load_dataset
from thetalab.errors import UserError

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024

resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
before = peak()
for path in sys.argv[1:]:
    try:
        load_dataset(DataOptions(path=path, split=[1, 0, 0], max_megabytes=600), "number", 0)
    except UserError as error:
        print(error)
print(peak() - before)
"""


def run(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def png_claiming(path, side):
    Image.new("L", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's memory counters")
@pytest.mark.slow
def test_limits_hold_under_a_memory_cap(write, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "a", 1
    book.save(tmp_path / "far.xlsx")
    repeated = pa.DictionaryArray.from_arrays(np.zeros(10**5, "int32"), ["x" * 10**5])
    parquet.write_table(pa.table({"a": repeated}), tmp_path / "long.parquet", store_schema=False)
    files = {
        write(gzip.compress(bytes(2**24)) * 200, "bomb.csv.gz"): "unpacks to more than",
        tmp_path / "far.xlsx": "XFD1048576",
        tmp_path / "long.parquet": "unpacks to more than",
        png_claiming(tmp_path / "large.png", 13_000): "150,000,000 pixels",
        png_claiming(tmp_path / "huge.png", 60_000): "150,000,000 pixels",
        write("1 1:1\n2 2000000000:1\n", "wide.svm"): "the limit is 20,000,000",
        write("c,y\n" + "".join(f"v{i // 2},{i}\n" for i in range(200_010))): "One-hot encoding",
    }
    *messages, added_megabytes = run(UNDER_A_CAP, *files)
    for message, expected in zip(messages, files.values(), strict=True):
        assert expected in message
    assert int(added_megabytes) < 400


def test_arrays_are_measured_before_they_are_unpacked(load, tmp_path):
    arrays = {"X": np.zeros((1000, 300)), "y": np.arange(1000)}
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    savemat(tmp_path / "a.mat", arrays, do_compression=True)
    for name in ("a.npz", "a.mat"):
        with pytest.raises(UserError, match=r"data\.max_megabytes"):
            load(tmp_path / name, max_megabytes=1)


def test_a_csv_file_needs_no_framework(write):
    code = """
import sys
from thetalab.data import DataOptions, as_table, load_dataset
load_dataset(DataOptions(path=sys.argv[1]), "class", 0).encoder.encode(as_table(sys.argv[1]))
print(sorted({"torch", "sklearn", "lightning", "hydra"} & sys.modules.keys()))
"""
    assert run(code, write("a,b,y\n1,u,0\n2,v,1\n")) == ["[]"]


def test_a_files_text_is_let_go_of_before_its_features_are_gathered(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv").write_text("a,y\n" + "".join(f"{k}.5,{k}\n" for k in range(20)))
    read, gather, tables, alive = dataset.read_table, dataset.RawRows.in_parts, [], []

    def reading(options):
        tables.append(weakref.ref(table := read(options)))
        return table

    def gathering(*arguments):
        alive.append(tables[0]() is not None)
        return gather(*arguments)

    monkeypatch.setattr(dataset, "read_table", reading)
    monkeypatch.setattr(dataset.RawRows, "in_parts", gathering)
    dataset.load_dataset(dataset.DataOptions(path=str(path), target="y"), "number")
    assert alive == [False]
