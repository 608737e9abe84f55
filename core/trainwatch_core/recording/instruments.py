"""Everything that is measured from a model and its scaler in one training step."""

from collections.abc import Collection, Iterable
from typing import Any

import torch

from trainwatch_core.recording import peer_waits
from trainwatch_core.recording.compute_time import ComputeClock
from trainwatch_core.recording.gradients import Clipping, GradientNorms
from trainwatch_core.recording.journal import Journal
from trainwatch_core.recording.layers import layers_of
from trainwatch_core.recording.loss_scaling import LossScaling
from trainwatch_core.recording.measurement import HostValues, Measurement
from trainwatch_core.recording.tensors import Scalars, is_capturing_graph, own_share, whole_on_this_rank

_GIGABYTE = 1e9
_SHARDED = (
    "the gradients are sharded, and their norm would take a collective. "
    "Only a grad_norm that you pass is recorded, and no per-layer norms."
)
_IN_SHARES = "the gradients are sharded. Per-layer norms are recorded; for the total, log clip_grad_norm_'s result too."
_TAKEN_BY_ZERO = (
    "DeepSpeed's ZeRO keeps the gradients to itself, so there are no per-layer norms. "
    "Pass grad_norm=engine.get_global_grad_norm(), after engine.step()."
)
_NO_GRADIENTS = "the model has no gradients: call log() after backward() and before zero_grad()."

LayerTensors = list[tuple[str, torch.Tensor]]  # each tensor with its layer


class Instruments:
    """No method raises."""

    def __init__(
        self, model: torch.nn.Module | None, scaler: Any, journal: Journal, clip_limit: float | None = None
    ) -> None:
        self._model = model
        self._journal = journal
        self._complaints = journal.complaints
        self._scaling = None if scaler is None else LossScaling(scaler)
        self._clipping = Clipping(journal.complaints, clip_limit)
        self._clock = ComputeClock() if journal.process.is_distributed else None
        self._parameters: LayerTensors = []
        self._gradient_count = 0  # at the last step
        self._timed: torch.Tensor | None = None
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self._has_told_capacity = False
        with self._complaints.instead_of_raising("read the model"):
            self._find_parameters()
            if self._clock is not None and model is not None:
                peer_waits.listen(self._clock)

    def measure(
        self,
        has_grad_norm: bool = False,
        only: Collection[int] | None = None,
        earlier: Collection[Measurement] = (),
    ) -> list[Measurement]:
        """For a step of several optimizers: `only` has the ids of one's parameters, and `earlier` the others' part."""
        measurements: list[Measurement] = []
        with self._complaints.instead_of_raising("measure the gradients"):
            if is_capturing_graph():
                return []
            norms = next((one for one in earlier if isinstance(one, GradientNorms)), GradientNorms(self._clipping))
            if self._scaling is not None and (scale := self._scaling.scale()) is not None:
                measurements.append(Scalars({"loss_scale": scale if scale.is_cuda else scale.cpu()}))
                norms.are_scaled = self._scaling.gradients_are_scaled()
            if self._model is not None:
                present = self._gradients(only)
                measurements += self._gpu_memory(present or self._parameters)
                measurements += self._measure_gradients(present, norms, has_grad_norm)
        self.restart_clock()
        return measurements

    def restart_clock(self) -> None:
        if self._clock is not None and self._timed is not None:
            with self._complaints.instead_of_raising("time the step"):
                self._clock.start(self._timed.device)

    def close(self) -> None:
        self._remove_hooks()
        if self._clock is not None:
            peer_waits.forget(self._clock)

    def _remove_hooks(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def _gradients(self, only: Collection[int] | None) -> LayerTensors:
        # Parameters are replaced by sharding, by to_empty(), and by FSDP2 after a forward pass that had no backward.
        gradient_count = _count_gradients(parameter for _, parameter in self._parameters)
        if gradient_count != self._gradient_count or not gradient_count:
            self._find_parameters(least_gradients=gradient_count)
            self._gradient_count = _count_gradients(parameter for _, parameter in self._parameters)
        return [
            (layer, parameter.grad)
            for layer, parameter in self._parameters
            if parameter.grad is not None and (only is None or id(parameter) in only)
        ]

    def _gpu_memory(self, tensors: LayerTensors) -> list[Measurement]:
        devices = [device for device in {tensor.device for _, tensor in tensors} if device.type == "cuda"]
        if not devices:
            return []
        if not self._has_told_capacity:
            self._has_told_capacity = True
            capacity = min(torch.cuda.get_device_properties(device).total_memory for device in devices)
            self._journal.note({"event": "memory", "capacity": round(capacity / _GIGABYTE, 3)})
        return [HostValues(gpu_memory_gb=round(max(map(torch.cuda.memory_reserved, devices)) / _GIGABYTE, 3))]

    def _measure_gradients(self, present: LayerTensors, norms: GradientNorms, has_grad_norm: bool) -> list[Measurement]:
        parts = [whole_on_this_rank(gradient) for _, gradient in present]
        if any(part is None for part in parts):
            norms.are_shares, parts = True, [own_share(gradient) for _, gradient in present]
        gradients = [part for part in parts if part is not None]
        is_usable = len(gradients) == len(present) and not (self._is_flat_sharded() or self._is_under_zero())
        if not has_grad_norm and (advice := self._advice(present, is_usable, norms.are_shares)):
            self._complaints.once(advice, advice)
        if not (is_usable and present):
            return []
        norms.add([layer for layer, _ in present], gradients)
        # Sharded ranks wait for each other in every layer, so their times name no straggler.
        seconds = None if self._clock is None or norms.are_shares else self._clock.seconds()
        return [norms] if seconds is None else [HostValues(compute_time=seconds), norms]

    def _advice(self, present: LayerTensors, is_usable: bool, are_shares: bool) -> str | None:
        if self._is_under_zero():
            return _TAKEN_BY_ZERO
        if not is_usable:
            return _SHARDED
        if present:
            return _IN_SHARES if are_shares else None
        return _NO_GRADIENTS

    def _is_under_zero(self) -> bool:
        """Any `.grad` that ZeRO 1 or 2 leaves is this rank's own, of one micro-batch, and not yet reduced."""
        return self._any_parameter_has("_hp_mapping")

    def _is_flat_sharded(self) -> bool:
        """The first FSDP and ZeRO-3 keep their shards in ordinary tensors, and may wrap the model at any time."""
        return self._any_parameter_has("_fsdp_flattened") or self._any_parameter_has("ds_id")

    def _any_parameter_has(self, attribute: str) -> bool:
        return any(attribute in parameter.__dict__ for _, parameter in self._parameters)

    def _find_parameters(self, least_gradients: int = 0) -> None:
        if self._model is None:
            return
        named = dict(self._model.named_parameters())
        if [id(parameter) for parameter in named.values()] == [id(parameter) for _, parameter in self._parameters]:
            return
        if _count_gradients(named.values()) < least_gradients:  # stand-ins, left by an evaluation since backward()
            return
        self._parameters = list(zip(layers_of(list(named)), named.values(), strict=True))
        self._remove_hooks()
        trained = [parameter for parameter in named.values() if parameter.requires_grad]
        self._timed = next(iter(trained), None)
        # Any one parameter may go unused in a step, and the scaler must still learn of the backward pass.
        watched = trained if self._scaling is not None else trained[:1] if self._clock is not None else []
        # A module's hooks would be traced by torch.compile and copied with the model; a parameter's are not.
        self._hooks = [parameter.register_post_accumulate_grad_hook(self._note_backward) for parameter in watched]  # type: ignore[no-untyped-call]

    def _note_backward(self, parameter: torch.Tensor) -> None:
        if torch.compiler.is_compiling():  # compiled autograd traces even these hooks, and could not follow this one
            return
        try:
            if self._scaling is not None:
                self._scaling.note_backward()
            if self._clock is not None and parameter is self._timed and not is_capturing_graph():
                self._clock.stop(parameter.device)
        except Exception as error:
            self._complaints.failed("follow the backward pass", error)


def _count_gradients(parameters: Iterable[torch.Tensor]) -> int:
    return sum(parameter.grad is not None for parameter in parameters)
