"""Named starting points for a run, today's and those of earlier releases."""

import types
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, NamedTuple

from longloom.common.base import settings
from longloom.common.base.errors import UserError, require_choice
from longloom.common.base.files import read_json
from longloom.common.base.resources import packaged
from longloom.common.base.settings import Settings
from longloom.common.training.config import Config, RunConfig, with_implied

_NOTHING: Settings = types.MappingProxyType({})


class Origin(NamedTuple):
    """What a config was made from."""

    preset: str | None = None
    inherited: Settings = _NOTHING
    """The settings that pretrained weights brought."""
    given: Settings = _NOTHING
    """The settings that the user gave, and those that follow from them."""


def origin_of(config: RunConfig) -> Origin:
    return getattr(config, "_origin", Origin())


class Presets(dict[str, Settings], Generic[Config]):
    """A family's presets by name. Each lists what it changes in the defaults of `kind`."""

    def __init__(
        self,
        family: str,
        kind: type[Config],
        presets: Mapping[str, Settings],
        implied: Callable[[Settings], Settings] = dict,
        accelerated: Mapping[str, Settings] = _NOTHING,
    ):
        """`implied` adds to a user's changes those that follow from them in this family.

        `accelerated` has a larger batch for some presets, which a command takes on a GPU or TPU.
        """
        super().__init__(presets)
        self.family, self.kind, self._implied = family, kind, implied
        self._accelerated = accelerated

    def config(
        self, name: str, changes: Settings | None = None, inherited: Settings | None = None
    ) -> Config:
        require_choice("--preset", name, self)
        origin = Origin(name, inherited or {}, self._implied(with_implied(changes or {})))
        return self._build(self[name], origin)

    def on_accelerators(self, config: Config) -> Config:
        origin = origin_of(config)
        return self._build({**self[origin.preset or ""], **self._larger_batch(origin)}, origin)

    def history(self) -> Mapping[str, list[Settings]]:
        """Returns every version of each preset, the oldest first."""
        path = packaged(f"{self.family}/preset_history.json")
        return read_json(path) if path.exists() else {}

    def former_configs(self, config: Config) -> Iterator[Config]:
        """Yields the other configs that the same command has stood for, the newest first."""
        origin = origin_of(config)
        versions = self.history().get(origin.preset or "", [])
        if larger := self._larger_batch(origin):
            versions = [*versions, *({**version, **larger} for version in versions)]
        for version in reversed(versions):
            try:
                former = self._build(version, origin)
            except UserError:
                continue  # The command was refused then, and began no run.
            if former != config:
                yield former

    def _larger_batch(self, origin: Origin) -> Settings:
        """A count of steps would mean more text with it, and a batch that is given stays."""
        chosen = {**origin.inherited, **origin.given}
        if any(chosen.get(f"training.{name}") for name in ("steps", "batch_size", "accumulate")):
            return _NOTHING
        return self._accelerated.get(origin.preset or "", _NOTHING)

    def _build(self, preset: Settings, origin: Origin) -> Config:
        config = settings.override(self.kind(), {**preset, **origin.inherited, **origin.given})
        object.__setattr__(config, "_origin", origin)  # It is no setting, so it is no field.
        return config
