"""The whole step in Lightning: `Trainer(strategy=lehr.lightning.Strategy())`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import lightning.pytorch as pl
import torch
import torchmetrics
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.plugins import DoublePrecision, HalfPrecision, MixedPrecision, Precision
from lightning.pytorch.strategies import DDPStrategy, ParallelStrategy
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature

from lehr._context import Unsupported
from lehr._step.counters import SYMBOLIC_COUNTERS
from lehr._trainers import hooks
from lehr._trainers.postponed import Postponer
from lehr._trainers.step import TrainerStep, report_own_loop

__all__ = ["Strategy"]

_WITHIN_THE_STEP = (
    *("on_before_zero_grad", "optimizer_zero_grad", "on_before_backward", "backward", "on_after_backward"),
    *("on_before_optimizer_step", "configure_gradient_clipping", "clip_gradients", "optimizer_step"),
)
_BETWEEN_STEPS = (*(name for name in dir(pl.Callback) if name.startswith("on_")), "training_step")


class _NoLoss(Exception):
    """training_step has given None, to leave out the batch."""


def _training_step(module: pl.LightningModule, *args: Any) -> tuple[torch.Tensor, Any]:
    output = module.training_step(*args)
    if output is None:
        raise _NoLoss
    loss = output.get("loss") if isinstance(output, Mapping) else output
    if not isinstance(loss, torch.Tensor):
        raise MisconfigurationException(
            f"training_step gave a {type(output).__name__}; return a tensor, a dict with a tensor as 'loss', or None"
        )
    return loss, output


def _reporting_methods(module: pl.LightningModule) -> list[tuple[object, str]]:
    metrics = [m for m in module.modules() if isinstance(m, torchmetrics.Metric | torchmetrics.MetricCollection)]
    own: list[tuple[object, str]] = [(module, name) for name in ("log", "log_dict", "print")]
    return own + [(metric, name) for metric in metrics for name in ("forward", "update", "compute", "reset")]


class _Step(TrainerStep):
    postponer: Postponer

    def _forward(self, *arguments: Any) -> Any:
        self.postponer.is_on = False
        try:
            return super()._forward(*arguments)
        finally:
            self.postponer.is_on = True


class Strategy(DDPStrategy):
    """Compiles `training_step`, backward, the exchange between devices, clipping and the update as one program.

    It takes the arguments of Lightning's DDPStrategy, and serves one device too. docs/trainers.md has the rest.
    """

    strategy_name = "lehr"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._step: _Step | None = None
        self._postponer: Postponer | None = None
        self._compiled_step: Callable[..., Any] | None = None  # for Lightning's own loop
        self._weight_so_far = 0

    # One device needs no launcher and no process group, and so trains in a notebook too.

    def setup_distributed(self) -> None:
        if self.world_size > 1:
            super().setup_distributed()

    def _setup_model(self, model: torch.nn.Module) -> torch.nn.Module:
        return super()._setup_model(model) if self.world_size > 1 else model

    def _configure_launcher(self) -> None:
        if self.num_nodes * self.num_processes > 1:
            super()._configure_launcher()

    def configure_ddp(self) -> None:
        """It is put off until `setup` has the optimizers, and knows whether DDP is needed."""

    def setup(self, trainer: pl.Trainer) -> None:
        if self.world_size > 1:
            super().setup(trainer)
        else:
            trainer._accelerator_connector.use_distributed_sampler = False  # which would shuffle in another order
            ParallelStrategy.setup(self, trainer)
        if trainer.state.fn != TrainerFn.FITTING:
            return
        module = self.lightning_module
        self._postponer = Postponer(_reporting_methods(module))
        try:
            self._check(trainer)
            self._step = _Step(module, self.optimizers[0], _training_step, **self._options(trainer))
            self._step.postponer, self._weight_so_far = self._postponer, 0
        except Unsupported as obstacle:
            report_own_loop("Lightning", obstacle)
            self._compiled_step, self._postponer.is_on = torch.compile(module.training_step, backend="lehr"), False
            if self.world_size > 1:
                super().configure_ddp()

    def teardown(self) -> None:
        self._step = self._postponer = self._compiled_step = None
        super().teardown()

    def _options(self, trainer: pl.Trainer) -> dict[str, Any]:
        key = "clip_grad_value" if trainer.gradient_clip_algorithm == "value" else "clip_grad_norm"
        limit = trainer.gradient_clip_val or 0
        return {key: limit if limit > 0 else None, "bucket_cap_mb": self._ddp_kwargs.get("bucket_cap_mb")}

    def _check(self, trainer: pl.Trainer) -> None:
        module, precision = self.lightning_module, self.precision_plugin
        if not module.automatic_optimization:
            raise Unsupported("automatic_optimization is off")
        if is_param_in_hook_signature(module.training_step, "dataloader_iter", explicit=True):
            raise Unsupported("training_step takes dataloader_iter")
        if type(precision) not in (Precision, MixedPrecision, HalfPrecision, DoublePrecision):
            raise Unsupported(f"the precision plugin is a {type(precision).__name__}")
        if getattr(precision, "scaler", None):
            raise Unsupported("16-mixed scales its gradients, which bf16-mixed does not")
        if self._ddp_comm_hook or self._model_averaging_period:
            raise Unsupported("DDP has a ddp_comm_hook, or averages models")
        for owner, base in ((module, pl.LightningModule), *((each, pl.Callback) for each in trainer.callbacks)):
            if isinstance(owner, StochasticWeightAveraging):
                raise Unsupported("StochasticWeightAveraging leaves out backward passes")
            hooks.check_absent(owner, base, _WITHIN_THE_STEP)
            hooks.check_no_gradients_read(owner, base, _BETWEEN_STEPS)

    # Lightning's loop calls these three for each batch.

    def training_step(self, *args: Any) -> Any:
        assert self._postponer
        if not self._step:
            return self._training_step_in_pieces(*args)
        trainer = self.lightning_module.trainer
        is_last = not trainer.fit_loop._should_accumulate()
        # Lightning divides by accumulate_grad_batches, even where an update has fewer batches.
        weight = trainer.accumulate_grad_batches - self._weight_so_far if is_last else 1
        try:
            with self._postponer.installed(), self.precision_plugin.train_step_context():
                output = self._step.train_on(*args, scale=1, weight=weight, is_last=is_last)
            self._weight_so_far += weight
        except _NoLoss:
            output = None
            if is_last and self.world_size == 1:  # on several, Lightning raises its own error
                self._step.finish(weight)
        if is_last:
            self._weight_so_far = 0
        return self._postponer.catch_up(output)

    def _training_step_in_pieces(self, *args: Any) -> Any:
        assert self._postponer
        attributes = self.lightning_module.__dict__
        with self._postponer.installed(), torch._dynamo.config.patch(SYMBOLIC_COUNTERS):
            attributes["training_step"] = self._compiled_step
            try:
                return super().training_step(*args)
            finally:
                del attributes["training_step"]

    def backward(self, closure_loss: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        return closure_loss if self._step else super().backward(closure_loss, *args, **kwargs)

    def optimizer_step(self, optimizer: Any, closure: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        return closure() if self._step else super().optimizer_step(optimizer, closure, *args, **kwargs)
