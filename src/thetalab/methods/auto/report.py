"""What model=auto tried and kept, and what its simplest good model would lose."""

from collections.abc import Iterator

from thetalab.report.page import Section, Subject, register
from thetalab.report.tables import Grid


@register("auto")
def search(subject: Subject) -> Iterator[Section]:
    if (found := subject.trained.findings.get("auto")) is None:  # model.blend was given
        return
    metric, tried = {"log_loss": "log loss", "rmse": "RMSE"}[found["metric"]], found["candidates"]
    kept = sorted((one for one in tried if one["share"]), key=lambda one: -one["share"])
    rows = [[one["options"], round(100 * one["share"]), one["error"]] for one in kept]
    text = (
        f"Errors are of {found['rows']:,} rows, each predicted by fits that left it out. They "
        f"chose the blend, so only the test rows score it fairly. {found['summary']}"
    )
    table = Grid(["options", "share, %", metric], [*rows, ["The blend", 100, found["error"]]])
    yield Section("What was kept", text, table=table)

    header = ["options", "outcome", "rows scored", metric, "seconds"]
    rows = [
        [one["options"], one["outcome"], one["rows"], one["error"], round(one["seconds"], 2)]
        for one in tried
    ]
    text = (
        "In the order in which they were tried. One that left early was scored on fewer rows, so "
        "its error is not comparable with the others'."
    )
    yield Section("What was tried", text, table=Grid(header, rows))
