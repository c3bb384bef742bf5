"""Composing a config: from a saved one, for a model with no file, and safely from anyone's."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import IConfigRepository
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.default_element import ResultDefault
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import ConfigCompositionException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf

from thetalab.cli import COMMANDS
from thetalab.cli.interpolation import Settings, leaves, member, references, unresolved
from thetalab.cli.stored import Stored, is_of_a_run, with_named_entries
from thetalab.errors import UserError, unknown
from thetalab.user_code import import_code

#: An experiment that holds one of these blocks is run by the command of that name.
STUDIES = ("select", "descent")
_SAVED = "_saved"
#: What a file may set under `hydra`. The rest can import, instantiate or start a program.
_HARMLESS = re.compile(r"run\.dir|sweep\.(sub)?dir|job\.chdir|mode|verbose")
#: These too, but to plain values only, as Hydra instantiates the launcher and the sweeper.
_HARMLESS_IF_PLAIN = re.compile(
    r"launcher\.n_jobs|sweeper\.(n_trials|n_jobs|direction|study_name|max_batch_size|sampler\.seed)"
    r"|sweeper\.params\.(?!.*(hydra|_target_)).+"
)
#: What Hydra fills in itself.
_COMPUTED = re.compile(r"(runtime|overrides)\..*|job\.(override_dirname|config_name)|searchpath")


class NoModelOptionError(UserError):
    """This model lacks an option, which another model of a sweep may have."""

    key: str

    def without_it(self, overrides: list[str]) -> list[str]:
        if (rest := [o for o in overrides if o.partition("=")[0] != self.key]) == overrides:
            raise self
        return rest


class Loader(ConfigLoaderImpl):
    """Hydra's loader. A launcher sends it to each worker, which composes its own job's config."""

    def __init__(
        self, command: str, folder: str | None, overrides: list[str], code: list[str]
    ) -> None:
        super().__init__(_search_path(folder))
        self.command, self.code = command, code
        own = tuple(o for o in overrides if re.match(r"[+~]*hydra[./]", o))
        try:
            self.defaults = deepcopy(_composed(command, None, own))
        except MissingConfigException:  # the command line chose a hydra/ file in the folder
            self.defaults = _composed.__wrapped__(command, folder, own)
        self.asked_for = dict(leaves(self.defaults.pop("hydra")))
        self.options = frozenset({*self.defaults, *STUDIES, "rank_by"})
        self.referred_to = references(overrides)
        self.stored = Stored({}, {}, {})

    def primary(self, name: str | None) -> str:
        """The config to compose. A saved one is split into a choice for each group."""
        found = self.repository.load_config(name) if name else None
        if found is None or name in COMMANDS:
            return name or self.command
        file, saved = Path(found.path.removeprefix("file://"), str(name)), unresolved(found.config)
        if not (is_runs := is_of_a_run(file, saved)):
            if OmegaConf.select(found.config, "hydra.searchpath"):  # pkg:// would import
                raise _not_from_a_file("hydra.searchpath")
            if found.defaults_list or "model" not in self.defaults:
                return str(name)
        from thetalab.runs.migrations import migrated_config

        saved = with_named_entries(migrated_config(saved))
        if is_runs:
            saved = self._as_data(file.with_suffix(".yaml"), saved)
        self.referred_to |= references(saved)
        own, defaults = dict(self.defaults), []
        for entry in yaml.safe_load((files("thetalab.conf") / "train.yaml").read_bytes())[
            "defaults"
        ]:
            if isinstance(entry, dict):
                (group,) = entry
                if choice := self._taken_from(saved, group):
                    ConfigStore.instance().store(_SAVED, choice, group)
                    entry = {group: _SAVED}
            defaults.append(entry)
        del own["model"], own["data"]
        ConfigStore.instance().store(_SAVED, OmegaConf.merge(own, saved, {"defaults": defaults}))
        return _SAVED

    def _as_data(self, file: Path, saved: Settings) -> Settings:
        """A run's options. Its folder leaves the search path, as any file there could join them."""
        if "model" not in self.defaults:
            raise UserError(f"{file} is a run's config, which {self.command} has no use for.")
        if file.is_symlink():
            raise UserError(f"{file} is a link, and is not followed. Put a copy in its place.")
        super().__init__(_search_path(None))
        self.stored = Stored.of(saved, self.options)
        strangers = [key for key in saved if key not in self.stored.config | self.stored.helpers]
        strangers += [f"{key}.defaults" for key in saved if member(saved[key], "defaults")]
        if strangers:
            raise UserError(
                f"{file} is a run's config, and no run stores {strangers[0]}. Remove that. A "
                "config of your own sets only what it changes, and lies outside any run's folder."
            )
        return deepcopy(self.stored.config)

    def _taken_from(self, saved: Settings, group: str) -> Settings | None:
        """Remove the part of a saved config that another choice for the group is to replace."""
        if group == "trainer" or not isinstance(saved.get(group), dict):
            return None
        block = saved.pop(group)
        if group == "optimizer":  # max_iter and the like hold for whichever is chosen
            shared = self.defaults[group].keys() - {"name", "_target_"}
            saved[group] = {key: block.pop(key) for key in shared & block.keys()}
        base = {"data": "_options", "model": block.get("name", self.defaults["model"]["name"])}
        has_base = group in base and str(base[group]).isidentifier()  # or it could be a path
        return block | {"defaults": [base[group], "_self_"]} if has_base else block

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        rest = (run_mode, from_shell, validate_sweep_overrides)
        try:
            config = self._with_any_model(config_name, overrides, *rest)
        except NoModelOptionError as error:
            if run_mode != RunMode.MULTIRUN:
                raise
            # A sweep's own config has only the default model. Each job is composed again.
            config = self.load_configuration(config_name, error.without_it(overrides), *rest)
            of_hydra = unresolved(config.hydra.overrides)["hydra"]
            config.hydra.overrides.task = [o for o in overrides if o not in of_hydra]
            return config
        self._check(unresolved(config), overrides)
        return config

    def _with_any_model(self, *arguments: Any) -> DictConfig:
        try:
            try:
                return super().load_configuration(*arguments)
            except MissingConfigException as error:
                group, _, name = str(error.missing_cfg_file).partition("/")
                if group != "model" or not name.isidentifier():
                    raise
                self._add_model(name)
                return super().load_configuration(*arguments)
        except ConfigCompositionException as error:
            if stranger := re.match(r"Could not override '(.+?)'\.", str(error)):
                raise self._no_option(stranger[1]) from None
            raise

    def _load_single_config(self, default: ResultDefault, repo: IConfigRepository) -> ConfigResult:
        # Noted file by file: a key is still a helper if the value that used it is overridden.
        loaded = super()._load_single_config(default, repo)
        self.referred_to |= references(loaded.config)
        return loaded

    def _add_model(self, name: str) -> None:
        from thetalab.models import model_options

        import_code(self.code)
        options = model_options(name, {})
        options |= {key: MISSING for key in options if options[key] is inspect.Parameter.empty}
        ConfigStore.instance().store(name, {"name": name, **options}, "model")

    def _check(self, config: Settings, overrides: list[str]) -> None:
        self.stored.check_given(config)
        hydra = config.pop("hydra")
        if sorted(hydra["overrides"]["hydra"] + hydra["overrides"]["task"]) != sorted(overrides):
            raise _not_from_a_file("hydra.overrides")
        for key, value in leaves(hydra):
            if _HARMLESS.fullmatch(key) or _COMPUTED.fullmatch(key):
                continue
            is_plain = not isinstance(value, list) and "${" not in str(value)
            if value != self.asked_for.get(key) and not (
                is_plain and _HARMLESS_IF_PLAIN.fullmatch(key)
            ):
                raise _not_from_a_file(f"hydra.{key}")
        if "code" in config:
            raise _not_from_a_file("code")
        for key in config.keys() - self.options - self.referred_to:
            raise unknown("option", key, self.defaults)

    def _no_option(self, key: str) -> UserError:
        groups = [group for group in self.list_groups("") if group in self.defaults]
        choices = [f"{group}={name}" for group in groups for name in self.get_group_options(group)]
        nearest = get_close_matches(key, [*dict(leaves(self.defaults)), *choices], n=2, cutoff=0.65)
        hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
        message = (
            f"There is no option {key}.{hint} Add --cfg job to list those that there are. "
            f"An argument of a class is added with +{key}=…"
        )
        if not key.startswith("model."):
            return UserError(message)
        error = NoModelOptionError(message)
        error.key = key
        return error


@contextmanager
def temporary_configs() -> Iterator[None]:
    """Hydra's store of configs is global, and one command's must not reach the next."""
    Plugins.instance()  # they add theirs once, when they are first imported
    store = ConfigStore.instance()
    before = store.repo
    store.repo = {key: dict(v) if isinstance(v, dict) else v for key, v in before.items()}
    try:
        yield
    finally:
        store.repo = before


def _search_path(folder: str | None) -> ConfigSearchPath:
    path = create_config_search_path("pkg://thetalab.conf")
    if folder is not None:
        if not (found := Path(folder).expanduser().absolute()).is_dir():
            raise UserError(f"There is no config folder {folder}.")
        path.prepend("command-line", f"file://{found}", SearchPathQuery(provider="schema"))
    return path


@cache
def _composed(command: str, folder: str | None, overrides: tuple[str, ...]) -> dict[str, Any]:
    JobRuntime().set("name", command)
    loader = ConfigLoaderImpl(_search_path(folder))
    return unresolved(loader.load_configuration(command, list(overrides), RunMode.RUN))


def _not_from_a_file(key: str) -> UserError:
    return UserError(
        f"A config file sets {key}, which can run code. Only the command line may give it."
    )
