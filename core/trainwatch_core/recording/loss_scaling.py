"""What a GradScaler has done to the gradients. Its public getters wait for the device, so this reads its state."""

from typing import Any

import torch


class LossScaling:
    def __init__(self, scaler: Any) -> None:
        self._scaler = scaler
        self._at_backward: tuple[object, int] | None = None

    def scale(self) -> torch.Tensor | None:
        """None when scaling is off or has not begun."""
        scale: torch.Tensor | None = self._scaler._get_scale_async() if self._scaler.is_enabled() else None
        return scale

    def note_backward(self) -> None:
        if self._scaler.is_enabled():
            self._at_backward = self._progress()

    def gradients_are_scaled(self) -> bool:
        """True from backward() until unscale_() or step()."""
        states, unscaled = self._progress()
        states_then, unscaled_then = self._at_backward or (states, 0)
        self._at_backward = None
        return states is states_then and unscaled == unscaled_then

    def _progress(self) -> tuple[object, int]:
        states = self._scaler._per_optimizer_states  # update() replaces this object
        return states, sum(state["stage"].name != "READY" for state in states.values())
