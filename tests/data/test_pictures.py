"""Pictures of more than 8 bits, of any format that Pillow reads, and of several pages."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from thetalab.apps.ocr.reading import as_rgb, pages

RAMP = np.arange(12).reshape(3, 4)


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    if values.ndim == 2:
        return Image.fromarray(values).save(path)
    # Pillow writes no 16-bit colour.
    head = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    chunks = [b"IHDR" + head, b"IDAT" + zlib.compress(lines), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize(
    ("suffix", "values", "white"),
    [
        ("tif", np.float32(RAMP / 25), 1),
        ("tif", np.float32(RAMP * 2**-20), 2**-15),
        ("tif", np.float32(RAMP * 40.5 - 300), 1023),
        ("png", np.uint16(RAMP * 10), 255),
        ("tif", np.uint16(RAMP * 150), 4095),
        ("png", np.uint16(RAMP * 2900), 65535),
        ("png", np.uint16(np.dstack([RAMP, 7 * RAMP, 40 * RAMP])), 1023),
    ],
)
def test_deep_pictures_keep_their_values(load, later, tmp_path, suffix, values, white):
    for name, factor in (("set/dark/a", 1), ("set/light/a", 2), ("dim", 1)):
        save(tmp_path / f"{name}.{suffix}", factor * values)
    dataset = load(tmp_path / "set", "class")
    np.testing.assert_allclose(dataset.parts["train"].x * white, np.outer([1, 2], values), 1e-6)
    alone = dataset.encoder.encode(later(dataset.encoder, tmp_path / f"dim.{suffix}"))
    np.testing.assert_array_equal(alone[0], dataset.parts["train"].x[0])
    assert np.ptp(np.asarray(as_rgb(tmp_path / f"dim.{suffix}"))) > 60


def test_a_run_on_8_bits_reads_16_on_their_full_scale(load, later, tmp_path):
    for name in ("dark", "light"):
        save(tmp_path / f"set/{name}/a.png", np.uint8(RAMP))
    save(tmp_path / "deep.png", np.uint16(RAMP * 257))
    dataset = load(tmp_path / "set", "class")
    deep = dataset.encoder.encode(later(dataset.encoder, tmp_path / "deep.png"))
    np.testing.assert_array_equal(deep[0], dataset.parts["train"].x[0])


def test_every_format_is_read_and_every_other_file_counted(load, tmp_path):
    for name in ("a/1.jfif", "a/2.AVIF", "b/3.jpe", "b/4.pbm", "b/5.tga"):
        save(tmp_path / name, np.uint8(RAMP))
    for name in ("a/6.heic", "labels.csv", "b/7.eps"):
        (tmp_path / name).write_text("%!PS")
    dataset = load(tmp_path, "class")
    assert dataset.parts["train"].y.tolist() == [0, 0, 1, 1, 1]
    assert any("Skipped 3 files" in note and "6.heic" in note for note in dataset.notes)


def test_every_page(tmp_path):
    first, second = Image.new("L", (5, 4), 10), Image.new("RGB", (3, 6), (1, 2, 3))
    first.save(path := tmp_path / "scan.tif", save_all=True, append_images=[second])
    found = [(name, page.size, page.getpixel((0, 0))) for name, page in pages(path)]
    assert found == [("#1", (5, 4), (10, 10, 10)), ("#2", (3, 6), (1, 2, 3))]
