"""Runs the probes of one model, on the steps that are sampled, and turns off any that cannot work."""

import torch

from trainwatch_core.recording.complaints import Complaints
from trainwatch_core.recording.layers import ModuleLayers
from trainwatch_core.recording.measurement import Measurement
from trainwatch_core.recording.probes.activations import Activations
from trainwatch_core.recording.probes.attention import Attention
from trainwatch_core.recording.probes.updates import Updates
from trainwatch_core.recording.tensors import is_capturing_graph

SAMPLED_EVERY = 10
_STEPS_TO_SEE_A_PASS = 2  # the first may have begun before the Recorder did
_COMPILED = (
    "the activation and attention probes are off: they cannot see into a model that is compiled, scripted or "
    "replayed as a graph. Update sizes are still recorded."
)


class Probes:
    """No method raises."""

    def __init__(self, model: torch.nn.Module, complaints: Complaints) -> None:
        self._complaints = complaints
        self._steps = 0
        self._has_seen_a_pass = False
        self._updates: Updates | None = None
        self._forward: tuple[Activations, Attention] | None = None
        with complaints.instead_of_raising("start the probes"):
            self._updates = Updates(model)
            if any(map(_is_compiled, model.modules())):
                complaints.once("compiled", _COMPILED)
            else:
                layers = ModuleLayers(model)
                attention = Attention(layers, complaints)
                self._forward = Activations(layers, complaints), attention
                attention.watch()

    def end_step(self) -> list[Measurement]:
        """Call it once for each step, at the same place in each."""
        if is_capturing_graph():
            return []
        place, self._steps = self._steps % SAMPLED_EVERY, self._steps + 1
        return [*self._of_forward_pass(place), *self._of_update(place)]

    def close(self) -> None:
        forward, self._forward = self._forward, None
        for probe in forward or ():
            probe.stop()

    def _of_forward_pass(self, place: int) -> list[Measurement]:
        if self._forward is None:
            return []
        activations, attention = self._forward
        with self._complaints.instead_of_raising("read the probes, which are now off"):
            found = [*activations.take(is_sampled=place == 0), *attention.take()]
            self._has_seen_a_pass |= bool(found)
            # The hooks stay even so, as the model would be compiled again if they went.
            if self._steps == _STEPS_TO_SEE_A_PASS and not self._has_seen_a_pass:
                self._complaints.once("compiled", _COMPILED)
            if place == SAMPLED_EVERY - 1:
                attention.watch()
            return found
        self.close()
        return []

    def _of_update(self, place: int) -> list[Measurement]:
        if self._updates is None or place > 1:
            return []
        with self._complaints.instead_of_raising("measure the updates, so that probe is off"):
            if place == 1:
                return self._updates.since_remembered()
            self._updates.remember()
            return []
        self._updates = None
        return []


def _is_compiled(module: torch.nn.Module) -> bool:
    is_wrapped = "_orig_mod" in module._modules or module._compiled_call_impl is not None
    return is_wrapped or isinstance(module, torch.jit.ScriptModule)
