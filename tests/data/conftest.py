import pytest

from thetalab.data import DataOptions, load_dataset, read_table


@pytest.fixture
def write(tmp_path):
    """Write text, bytes or rows of cells to a file."""

    def write(content, name="table.csv", separator=","):
        if isinstance(content, list):
            content = "".join(separator.join(map(str, row)) + "\n" for row in content)
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def load(write):
    """Load a path, or content for `write`. All rows train unless a split is given."""

    def load(source, kind="number", seed=0, **options):
        path = write(source) if isinstance(source, str | bytes | list) else source
        options = {"split": [1, 0, 0]} | options
        return load_dataset(DataOptions(path=path, **options), kind, seed)

    return load


@pytest.fixture
def later(write):
    """Read a file as prediction does."""

    def later(encoder, source, **options):
        path = write(source, "later.csv") if isinstance(source, str | bytes | list) else source
        return read_table(DataOptions(path=path, **options), like=encoder)

    return later


@pytest.fixture
def column(load):
    """Load one column of cells, beside a target."""

    def column(cells, name="x", separator="\t", **options):
        rows = [f"{name}{separator}y"] + [f"{c}{separator}{i % 7}" for i, c in enumerate(cells)]
        return load("\n".join(rows), **options)

    return column
