"""thetalab recommend"""

import os
import re

import numpy as np

from thetalab.cli.settings import Settings, refuse_unknown
from thetalab.cli.terminal import say, show, show_notes
from thetalab.data import DataOptions, Table, write_predictions
from thetalab.errors import UserError, counted, quoted
from thetalab.methods.collaborative.data.encoder import RatingsEncoder
from thetalab.methods.collaborative.data.items import read_titles
from thetalab.methods.collaborative.lists import ranking_of
from thetalab.methods.collaborative.task import Ratings, recommender
from thetalab.report.tables import Grid
from thetalab.runs import load
from thetalab.runs.folder import check_output

MOST_SHOWN = 1000
_KEYS = "run user item items ratings n repeats order min_ratings titles out device"


def main(settings: Settings) -> None:
    refuse_unknown(settings, _KEYS.split())
    user, item, items, ratings, titles, out = (
        None if settings[key] is None else str(settings[key])
        for key in ("user", "item", "items", "ratings", "titles", "out")
    )
    if sum(value is not None for value in (user, item, items, ratings)) > 1:
        raise UserError("Give one of user, item, items and ratings, or none for every user.")
    if out is not None:
        check_output(out, str(settings["run"]))
    run = load(str(settings["run"]), settings["device"])
    if not isinstance(run.task, Ratings):
        raise UserError(f"{run.folder} is a {run.pipeline.name} run. Train model=collaborative.")
    own, notes = recommender(run.pipeline), list[str]()
    encoder, own.note = own.encoder, notes.append
    if titles is not None:
        encoder.titles, remarks = read_titles(titles, encoder.item, encoder.items, DataOptions())
        notes += remarks
    if user == "all" and user not in encoder.user_index:
        user = None

    n, history = settings["n"], items if ratings is None else ratings
    listing = {key: settings[key] for key in ("min_ratings", "order")}
    repeats = settings["repeats"]
    if item is not None and repeats:
        raise UserError("repeats is for a user's list, not for an item's neighbours. Leave it out.")
    if item is not None:
        frame = own.similar_items(item, n, **listing)
    else:
        frame = own.recommend(user, n, ratings=_given(history, encoder), repeats=repeats, **listing)
    ranking = ranking_of(own.model) if "score" in frame else None
    if ranking is not None and ranking.serves_popularity and not repeats:
        notes.append("The model did not beat popularity, so these are the most popular items.")
    elif user is not None and len(frame) and frame["unknown_user"].any():
        basis = "rests on means alone" if ranking is None else "is of the most popular items"
        notes.append(f"Training saw no {encoder.row_name} by {quoted(user)}, so the list {basis}.")
    if not len(frame):
        notes.append("There is no item left to list.")

    if out is None:
        unflagged = [c for c in frame if c.startswith("unknown_") and not frame[c].any()]
        shown = frame.drop(columns=unflagged).head(MOST_SHOWN)
        show(Grid(list(shown), list(shown.itertuples(index=False))))
        if len(frame) > MOST_SHOWN:
            notes.append(f"These are {MOST_SHOWN:,} of {len(frame):,} rows. Give out=FILE for all.")
    else:
        inputs = DataOptions(path=history if _is_file(history) else None, test_path=titles)
        columns = {name: frame[name].to_numpy() for name in frame}
        write_predictions(out, columns, Table("", {}, np.empty(0)), inputs)
        say(f"Wrote {counted(len(frame), 'row')} to {out}")
    show_notes(notes)


def _is_file(ratings: str | None) -> bool:
    return ratings is not None and os.path.exists(os.path.expanduser(ratings))  # noqa: PTH110, PTH111


def _given(history: str | None, encoder: RatingsEncoder) -> str | list[object] | None:
    """A path, the items in `ITEM,ITEM`, or the pairs in `ITEM:RATING,ITEM:RATING`."""
    if history is None or _is_file(history):
        return history
    text, known = re.sub(r"^\[(.*)\]$|^\{(.*)\}$", r"\1\2", history), encoder.item_by_id_or_title()
    pieces, items = text.split(","), []
    while pieces:  # a title may hold commas
        joins = [",".join(pieces[:count]).strip() for count in range(1, min(len(pieces), 9) + 1)]
        count = max((n for n, join in enumerate(joins, 1) if join in known), default=1)
        items.append(joins[count - 1])
        del pieces[:count]
    if all(item in known or ":" not in item for item in items):
        is_path = len(items) == 1 and items[0] not in known and re.search(r"\.[a-z]+$|/", text)
        return history if is_path else list(items)
    pattern = r"\s*(.+?)\s*:\s*([-+]?[\d.]+)\s*(?:,|$)"
    if re.sub(pattern, "", text):
        unknown = next(item for item in items if item not in known and ":" in item)
        raise UserError(
            f"{quoted(unknown)} is no item. Give a file, items such as 1,50, or pairs such as "
            "1:5,50:3.5."
        )
    return re.findall(pattern, text)
