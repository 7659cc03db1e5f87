"""The whole step in Transformers: `lehr.transformers.Trainer`, which takes the arguments of Transformers' own."""

from __future__ import annotations

import math
from typing import Any

import torch
import transformers
from accelerate import DistributedType
from accelerate.optimizer import AcceleratedOptimizer
from accelerate.utils.memory import clear_device_cache
from torch import nn

from lehr._context import Unsupported
from lehr._trainers import hooks
from lehr._trainers.step import TrainerStep, report_own_loop

__all__ = ["Seq2SeqTrainer", "Trainer"]

_PLAIN_DATA_PARALLELISM = (DistributedType.NO, DistributedType.MULTI_CPU, DistributedType.MULTI_GPU)
_BETWEEN_STEPS = ("on_substep_end", "on_optimizer_step")  # the gradients are cleared before the other events


class Trainer(transformers.Trainer):
    """Compiles `compute_loss`, backward, the exchange between ranks, clipping and the update as one program.

    docs/trainers.md has the rest.
    """

    _step: TrainerStep | None = None
    _chosen_for: tuple[Any, ...] = ()  # the model and the optimizer; a search or a smaller batch makes new ones
    _compiled_model: nn.Module | None = None  # for Transformers' own step

    def train(self, *args: Any, **kwargs: Any) -> Any:
        backend = self.args.torch_compile_backend
        if self.args.torch_compile and str(backend).lower() != "lehr":
            raise ValueError(
                f"torch_compile is on, with the backend {backend}, but lehr's Trainer compiles the step itself; "
                "leave torch_compile out"
            )
        try:
            return super().train(*args, **kwargs)
        finally:
            self._forget_choice()

    def _forget_choice(self) -> None:
        self.accelerator.__dict__.pop("clip_grad_norm_", None)
        if self._compiled_model:
            self._compiled_model._compiled_call_impl = None
        self._step, self._chosen_for, self._compiled_model = None, (), None

    def _check(self) -> None:
        accelerator = self.accelerator
        if accelerator.distributed_type not in _PLAIN_DATA_PARALLELISM:
            raise Unsupported(f"the ranks work under {accelerator.distributed_type.value}")
        if getattr(accelerator, "parallelism_config", None) or self.args.n_gpu > 1:
            raise Unsupported("the model is split over devices, or is in a DataParallel")
        if accelerator.scaler:
            raise Unsupported("fp16 scales its gradients, which bf16 does not")
        hooks.check_no_gradients_read(self, Trainer, ("training_step", "compute_loss"))
        for callback in self.callback_handler.callbacks:
            hooks.check_absent(callback, transformers.TrainerCallback, ["on_pre_optimizer_step"], "transformers")
            hooks.check_no_gradients_read(callback, transformers.TrainerCallback, _BETWEEN_STEPS)

    def _choose(self, model: nn.Module) -> None:
        self._forget_choice()
        self._chosen_for = model, self.optimizer
        model, optimizer = self.accelerator.unwrap_model(model, keep_torch_compile=False), self.optimizer
        while isinstance(optimizer, AcceleratedOptimizer):
            optimizer = optimizer.optimizer
        limit = self.args.max_grad_norm or 0
        try:
            self._check()
            options = {"clip_grad_norm": limit if limit > 0 else math.inf, "bucket_cap_mb": self.args.ddp_bucket_cap_mb}
            step = self._step = TrainerStep(model, optimizer, self._loss, **options)
        except Unsupported as obstacle:
            report_own_loop("Transformers' Trainer", obstacle)
            if not self.args.torch_compile:
                model.compile(backend="lehr")
                self._compiled_model = model
            return
        # The loop goes on to clip and to update, and finds no gradient. It logs the norm that this gives.
        self.accelerator.clip_grad_norm_ = lambda *_, **__: torch.tensor(step.grad_norm or 0.0)

    def _loss(self, model: nn.Module, inputs: dict[str, Any], items: Any) -> tuple[torch.Tensor, torch.Tensor]:
        loss = self.compute_loss(model, dict(inputs), num_items_in_batch=items)
        return loss, loss

    def _is_share_of_update(self, items: Any) -> bool:
        """Whether the loss is already divided by the tokens of all microbatches."""
        stated = getattr(self, "loss_is_scaled_for_ga", None)
        counts_tokens = self.model_accepts_loss_kwargs and items is not None
        return counts_tokens or self.compute_loss_func is not None if stated is None else stated

    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> torch.Tensor:
        if not self.is_in_train:
            return super().training_step(model, inputs, num_items_in_batch)
        if not (self._chosen_for and self._chosen_for[0] is model and self._chosen_for[1] is self.optimizer):
            self._choose(model)
        if not self._step:
            return super().training_step(model, inputs, num_items_in_batch)
        model.train()
        weight = 1 / self.current_gradient_accumulation_steps
        share = 1 if self._is_share_of_update(num_items_in_batch) else weight
        with self.compute_loss_context_manager():
            loss = self._step.train_on(
                dict(self._prepare_inputs(inputs)),
                num_items_in_batch,
                scale=share / self.accelerator.gradient_accumulation_steps,
                weight=weight,
                is_last=self.accelerator.sync_gradients,
            )
        if self.args.torch_empty_cache_steps and self.state.global_step % self.args.torch_empty_cache_steps == 0:
            clear_device_cache()
        return loss * share


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):
    """Likewise for Transformers' Seq2SeqTrainer."""
