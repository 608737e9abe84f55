"""What a PEFT adapter that a run saved says about how it was trained."""

from collections.abc import Iterable
from pathlib import Path

from trainwatch_core.settings.files import read_settings

_PLACES = ("adapter_config.json", "checkpoint-*/adapter_config.json")
_TELLING = ("base_model_name_or_path", "peft_type", "r", "lora_alpha", "lora_dropout", "target_modules", "use_dora")


def adapter_settings(folders: Iterable[Path]) -> dict[str, object]:
    """Under the names that the Recorder gives them. Empty if there is no adapter, or it cannot be read."""
    file = next((file for folder in folders for place in _PLACES for file in folder.glob(place)), None)
    settings = read_settings([file])[0] if file else {}
    if isinstance(modules := settings.get("target_modules"), list):  # PEFT writes them in the order of a set
        settings["target_modules"] = sorted(modules, key=str)
    return {f"peft/{key}": settings[key] for key in _TELLING if key in settings}
