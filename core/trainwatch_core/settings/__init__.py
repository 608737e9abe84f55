"""A run's settings: read from files, flattened and masked."""

from trainwatch_core.common.secrets import masked
from trainwatch_core.settings.adapter import adapter_settings
from trainwatch_core.settings.files import SettingsFiles, is_settings_file, read_settings
from trainwatch_core.settings.flat import flatten
from trainwatch_core.settings.incidental import is_incidental

__all__ = [
    "SettingsFiles",
    "adapter_settings",
    "flatten",
    "is_incidental",
    "is_settings_file",
    "masked",
    "read_settings",
]
