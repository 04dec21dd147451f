"""Which of a task's Isaac Lab presets a run chose. It saves their values, but not their names."""

import copy
from collections.abc import Callable
from typing import Any

from isaaclab.utils.dict import class_to_dict
from isaaclab_tasks.utils import hydra

from gymvec_compat.state.hooks import Hooks
from gymvec_compat.workflows.checkpoints.differences import ABSENT, Difference, Place, differences
from gymvec_compat.workflows.checkpoints.settings import as_saved, entries

_STOCK_PICK = hydra._pick_alternative


class Presets:
    """Takes the alternative nearest to what was saved. The caller checks the whole config."""

    def __init__(self, saved: dict[str, Any]) -> None:
        self._saved = saved
        #: The run's choice in each place where that is not the default.
        self.of_the_run: dict[str, str] = {}
        #: The places in which the user's overrides choose otherwise.
        self.overridden: list[Place] = []
        #: The presets that some whole config shows the run to have taken.
        self._taken: set[str] = set()
        #: The run's presets that the user has exchanged, as one engine for another.
        self._exchanged: set[str] = set()

    def load(self, load_cfg: Callable[[], Any]) -> Any:
        with Hooks([(hydra, "_pick_alternative", self._pick)]):
            cfg = load_cfg()
            if self._taken or self._exchanged:  # They hold in places that came earlier, too.
                self.of_the_run.clear()
                cfg = load_cfg()
        return cfg

    def _pick(self, preset: Any, selected: Any, path: str, explicit_name: Any, **more: Any) -> Any:
        stock = _STOCK_PICK(preset, selected, path, explicit_name, **more)
        options, place = hydra._preset_fields(preset), tuple(path.split(".")[1:])
        nearest = self._nearest(options, path)
        is_named = not options.keys().isdisjoint(selected)
        if any(options[name] is stock for name in nearest):
            return stock
        if is_named or explicit_name or self._exchanged.issuperset(nearest):
            self._exchanged.update(nearest if is_named and "default" not in nearest else ())
            # Within a config of the same class, the run's other settings still hold.
            if not place or any(type(options[name]) is type(stock) for name in nearest):
                new, old = (self._resolved(each, path) for each in (stock, options[nearest[0]]))
                self.overridden += [each.place for each in differences(new, old, place)]
            else:
                self.overridden.append(place)
            return stock
        self.of_the_run[path] = " or ".join(nearest)
        return options[nearest[0]]

    def _nearest(self, options: dict[str, Any], path: str) -> list[str]:
        saved: Any = self._saved
        place = tuple(path.split(".")[1:])
        for key in place:
            if isinstance(saved, list):
                saved = {str(index): each for index, each in enumerate(saved)}
            saved = saved.get(key, ABSENT) if isinstance(saved, dict) else ABSENT

        def distance(name: str) -> tuple[int, ...]:
            """A preset that was taken elsewhere beats values, which the env may have worked on."""
            found = list(differences(self._resolved(options[name], path), saved, place))
            if not isinstance(saved, dict):
                return name not in self._taken, bool(found)
            in_kind = sum(_size(each) for each in found if each.is_in_kind)
            return bool(found), in_kind, name not in self._taken, sum(map(_size, found))

        distances = {name: distance(name) for name in options}
        nearest = [name for name in options if distances[name] == min(distances.values())]
        if isinstance(saved, dict) and "default" not in nearest:
            self._taken.update(nearest)
        return nearest

    def _resolved(self, option: Any, path: str) -> Any:
        """An alternative as it would be saved, with the nearest of the presets inside it."""
        with Hooks([(hydra, "_pick_alternative", Presets(self._saved)._pick)]):
            option = hydra._resolve_active_presets(copy.deepcopy(option), root_path=path)
        return as_saved(class_to_dict({"option": option})["option"])


def _size(difference: Difference) -> int:
    return sum(1 for _ in entries([difference.here, difference.saved]))
