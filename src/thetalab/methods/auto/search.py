"""The search: which candidates race and in what order, and the blend of those that finish."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.methods.auto import recipes
from thetalab.methods.auto.model import Recipe
from thetalab.methods.auto.race import KERNEL_ROWS, Entry, Race
from thetalab.models.blend import Blend
from thetalab.models.ensemble import CrossFitted
from thetalab.optim import OptimizerOptions, Rows
from thetalab.training.devices import apply
from thetalab.training.result import FitResult
from thetalab.training.uploads import uploading_once

_WIDE = 10_000  # features, as of text, on which networks and kernels are slow and gain little
_TREE_FEATURES, _TREE_CLASSES = 1000, 10  # past which trees are slow, and seldom help
_MOST_VALUES = 2**25  # rows × ramps, which a linear model holds all at once
_LEAST_SHARE = 0.04  # of the blend
_EVENNESS = 30.0
_GOOD_ENOUGH = 0.02  # above the best candidate's error
_RESAMPLES, _MOST_RESAMPLED = 8, 5000  # times and rows, for the blend's weights


class Search(Race):
    def run(self) -> FitResult:
        with uploading_once():
            result = self._fit_again() if self.model.kept else self._search()
        return replace(result, seconds=time.perf_counter() - self.started)

    def _search(self) -> FitResult:
        for rivals in self._schedule():
            self._race([Entry(recipe) for recipe in rivals])
        if not (finishers := self._finishers()):
            raise UserError(f"No candidate could be fitted. {self.entries[0].fate}")
        weights = self._weights(finishers)
        is_kept = weights >= min(_LEAST_SHARE * weights.sum(), weights.max())
        kept = [entry for entry, keeps in zip(finishers, is_kept.tolist(), strict=True) if keeps]
        shares = (weights[is_kept] + 1e-12) / (weights[is_kept] + 1e-12).sum()
        outputs = torch.cat([entry.outputs for entry in kept], 1)
        mixed = self._with_weights(shares, self.held).pooled(outputs).detach()
        whole, result = self._blend(mixed, self.held.weight, is_final=True)  # the shares' total
        blend = self._with_weights(whole.weights.item() * shares, self.held).to(whole.theta.device)
        self.model.keep([self._candidate(entry.recipe, entry.fits) for entry in kept], blend)
        self.model.findings = {"auto": self._findings(kept, shares.tolist(), blend)}
        networks = [e.result for e in self.entries if e.result and self._is_network(e.recipe)]
        message = f"Blended {len(kept)} of the {len(self.entries)} candidates that were tried."
        message += f" {self.model.findings['auto']['summary']}"
        if late := sum(entry.fate == "out of time" for entry in self.entries):
            message += f" The budget left {late} of them unfinished."
        return replace(
            result,
            message=message,
            status="converged",
            fell_short=False,
            unused=networks[0].unused if networks else self.job.optimizer.unused(()),
        )

    def _schedule(self) -> Iterator[list[Recipe]]:
        """Each family's settings in turn. The quickest go first, and then the likeliest to win."""
        model, families, classes = self.model, self.model.families, bool(self.model.n_classes)
        ramps, plain = len(model.ramp_scale) > 0, self._plain(self.rows)
        may_log = not (classes or self.job.data.target_transform) and bool((self.y > 0).all())
        logs = [False, True] if may_log else [False]
        if "linear" in families:
            for log in logs:
                yield recipes.ridges(classes, False, log)
            logs = self._promising(logs)
        if "cnn" in families:
            yield [recipes.convolutional(model.image_shape)]
        network = partial(recipes.network, len(self.rows), len(self.folds) > 1, ramps)
        # A family that would cost much and seldom help is tried only if the user has named it.
        is_narrow = model.n_features <= _WIDE or bool(model.image_shape)
        has_networks = "mlp" in families and (model.are_named or is_narrow)
        is_small = is_narrow and len(self.rows) <= 4 * KERNEL_ROWS
        on_table = has_networks and not model.image_shape
        if has_networks:
            yield [network(logs[0]) if on_table else recipes.network_on_pixels()]
        has_few_terms = self.n_plain <= _TREE_FEATURES and (model.n_classes or 1) <= _TREE_CLASSES
        suits_trees = is_small and has_few_terms and not model.image_shape
        if "trees" in families and (model.are_named or suits_trees):
            yield [Recipe("trees", log=logs[0])]
        if "svm" in families and (model.are_named or is_small):
            yield recipes.machines(plain)
        if "linear" in families and not model.image_shape:
            yield recipes.lassos(plain, model.n_classes, logs[0])
            if ramps and len(self.rows) * model.n_features <= _MOST_VALUES:
                yield from (recipes.ridges(classes, True, log) for log in logs)
        if on_table and len(logs) > 1:
            yield [network(logs[1])]
        if on_table and classes and ramps:
            yield [recipes.smooth_network(len(self.rows), len(self.folds) > 1)]

    def _promising(self, logs: list[bool]) -> list[bool]:
        """The target that suits the linear models, and then the other unless it clearly lost."""
        longest = sorted(self.entries, key=lambda entry: (entry.fate is None, len(entry.outputs)))
        outputs = {entry.recipe.log: entry.outputs for entry in longest if len(entry.outputs)}
        if len(outputs) < 2:
            return logs
        plain, log = (self._errors(outputs[k][: min(map(len, outputs.values()))]) for k in logs)
        ranked = logs if plain.value <= log.value else logs[::-1]
        return ranked[:1] if abs(plain.value - log.value) > 2 * plain.uncertainty(log) else ranked

    def _weights(self, entries: Sequence[Entry]) -> Tensor:
        """A few far-out numbers can decide a small blend, so that is a mean over resampled rows."""
        held, random, classes = (
            self.held,
            np.random.default_rng(self.job.seed),
            self.model.n_classes,
        )
        draws = [held.weight]
        if not classes and len(entries) > 1 and len(held) <= _MOST_RESAMPLED:
            shape = _RESAMPLES, len(held)
            draws = [*map(held.weighted, torch.from_numpy(random.exponential(size=shape)))]
        x, evenness = torch.cat([entry.outputs for entry in entries], 1), _EVENNESS * bool(classes)
        blends = (self._blend(x, weight, evenness)[0] for weight in draws)
        return torch.stack([blend.weights.detach().cpu() for blend in blends]).mean(0)

    def _with_weights(self, weights: Tensor, rows: Rows) -> Blend:
        blend = Blend(len(weights) * (self.model.n_classes or 1), self.model.n_classes)
        blend.prepare(rows.x, cast(Tensor, rows.y), rows.weight)
        blend.theta.data = weights.sqrt()
        return blend

    def _blend(
        self, x: Tensor, weight: Tensor | None, evenness: float = 0.0, is_final: bool = False
    ) -> tuple[Blend, FitResult]:
        blend = Blend(x.shape[1], self.model.n_classes, evenness=evenness)
        weight = None if weight is None else weight / weight.mean()  # the penalties count in rows
        loggers = self.job.loggers if is_final else ()
        job = self.job.quiet(optimizer=OptimizerOptions(tol=1e-6), loggers=loggers)
        return blend, job.fit(blend, Rows.of(x, self.held.y, weight))

    def _fit_again(self) -> FitResult:
        """The kept candidates, on these rows, under the weights that they had."""
        entries = [Entry(kept.recipe) for kept in self.model.kept]
        for entry in entries:
            if entry.recipe.log and not (self.y > 0).all():
                entry.recipe = replace(entry.recipe, log=False)
            for fold in self.folds:
                self._fit_fold([entry], fold)
                if entry.fate:
                    raise UserError(f"model={entry.recipe.model} {entry.fate}")
                if isinstance(entry.fits[0], CrossFitted):
                    break
        weights = torch.tensor([kept.weight for kept in self.model.kept], dtype=torch.float64)
        blend = self._with_weights(weights, self.rows)
        blend.to(next(entries[0].fits[0].parameters()).device)
        self.model.keep([self._candidate(entry.recipe, entry.fits) for entry in entries], blend)
        result = entries[int(weights.argmax())].result
        assert result is not None
        return replace(result, message=f"Fitted the {len(entries)} blended candidates again.")

    def _findings(self, kept: list[Entry], shares: list[float], blend: Blend) -> dict[str, object]:
        share_of, finishers = dict(zip(kept, shares, strict=True)), self._finishers()
        x = torch.cat([entry.outputs for entry in kept], 1)
        whole = self._errors(torch.from_numpy(apply(blend, blend, x)))
        errors = {e: self._errors(self._sharpened(e)) for e in self.entries if len(e.outputs)}
        best = errors[finishers[0]]
        good = [
            entry
            for entry in finishers
            if errors[entry].value - best.value
            <= max(errors[entry].uncertainty(best), _GOOD_ENOUGH * best.value)
        ]
        simplest = min(good, key=lambda entry: recipes.complexity(entry.recipe))
        error, doubt = errors[simplest].value, errors[simplest].uncertainty(whole)
        loss, spread = (100 * part / (whole.value or 1) for part in (error - whole.value, doubt))
        return {
            "summary": f"The simplest good model is `{self._name(simplest)}`. Taken instead of the "
            f"blend, it changes the error by {loss:+.1f}% (± {spread:.1f}).",
            "metric": "log_loss" if self.model.n_classes else "rmse",
            "rows": len(self.held),
            "error": whole.value,
            "simplest": {"options": self._name(simplest), "error": error, "uncertainty": doubt},
            "candidates": [
                {
                    "options": self._name(entry),
                    "rows": len(entry.outputs),
                    "error": errors[entry].value if entry in errors else None,
                    "share": share_of.get(entry, 0.0),
                    "outcome": entry.fate or ("kept" if entry in kept else "adds nothing"),
                    "seconds": entry.seconds,
                }
                for entry in self.entries
            ],
        }
