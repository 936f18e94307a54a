"""A user's own backbone, `Tower(fields, dim, **options)`, made to look like a built-in one."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from ...infra.errors import AdloomError, UsageError
from ..user_code.importing import SnapshotImporter
from ..user_code.snapshot import CodeSnapshot

PROBE_ROWS = 8
PROBE_TOLERANCE = 1e-4  # processors round differently, by far less than this


class UserBackbone(nn.Module):
    """Builds the user's module, checks what it returns, and notices if it ever computes something else.

    The probe is a fixed input. Its logits are stored with the weights, and computed again whenever those are loaded.
    """

    wide = False
    probe_logits: Tensor  # (PROBE_ROWS, 1)

    def __init__(self, import_path: str, code: CodeSnapshot, *, fields: int, dim: int, options: dict[str, Any]) -> None:
        super().__init__()
        self._import_path = import_path
        self._code = code
        self._input_shape = (fields, dim)
        self.module = self._build(fields, dim, copy.deepcopy(options))
        for layer in self.module.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # Adam takes dense gradients only
        self.register_buffer("probe_logits", torch.zeros(PROBE_ROWS, 1))
        self._probe()  # so that a wrong shape shows before training does, and lazy layers get their weights

    def forward(self, embeddings: Tensor) -> Tensor:
        """(batch, fields, dim) -> (batch, 1)."""
        if self.training and len(embeddings) == 1:  # an epoch's last batch may be one row, which BatchNorm refuses
            return self._call_in_eval_mode(embeddings)
        return self._call(embeddings)

    def record_probe(self) -> None:
        """Remember what the finished weights make of the probe."""
        self.probe_logits.copy_(self._probe())

    def check_probe(self) -> None:
        """Refuse to go on if the loaded module computes something other than what was trained."""
        logits = self._probe()
        if not torch.allclose(logits, self.probe_logits, rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE, equal_nan=True):
            raise AdloomError(
                f'The backbone "{self._import_path}" gives other scores than when it was trained. If a package that it '
                "uses has changed, install the earlier release or train again. Otherwise, make sure that it is not "
                "random in eval mode, and that all its tensors are parameters or persistent buffers."
            )

    def _build(self, fields: int, dim: int, options: dict[str, Any]) -> nn.Module:
        backbone_class = self._import_class()
        try:
            inspect.signature(backbone_class).bind(fields, dim, **options)
        except TypeError as error:
            call = ", ".join(["fields", "dim", *(f"{name}={value!r}" for name, value in options.items())])
            problem = f"cannot be called with ({call}): {error}. Change model.options, or its arguments."
            raise self._fault(problem) from error
        try:
            module = backbone_class(fields, dim, **options)
        except Exception as error:
            raise self._failure("could not be built", error) from error
        if not isinstance(module, nn.Module):
            raise self._fault(f"must be a torch.nn.Module, and is a {type(module).__name__}.")
        return module

    def _import_class(self) -> Any:
        module_name, _, class_name = self._import_path.partition(":")
        try:
            module = SnapshotImporter(self._code).import_module(module_name)
        except (Exception, SystemExit) as error:  # a script may exit as it is imported
            raise self._failure("could not be imported", error) from error
        if not callable(getattr(module, class_name, None)):
            defined = [name for name, value in vars(module).items() if _is_module_class(value)]
            raise self._fault(f'is not a class of "{module_name}", which has: {", ".join(defined) or "none"}.')
        return getattr(module, class_name)

    def _call(self, embeddings: Tensor) -> Tensor:
        try:
            logits = self.module(embeddings)
        except Exception as error:
            raise self._failure(f"failed on an input of shape {tuple(embeddings.shape)}", error) from error
        expected = (len(embeddings), 1)
        if not isinstance(logits, Tensor) or logits.shape != expected:
            returned = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise self._fault(
                f"must return logits of shape (batch, 1). For an input of shape {tuple(embeddings.shape)}, "
                f"it returned {returned} and not {expected}."
            )
        return logits

    def _call_in_eval_mode(self, embeddings: Tensor) -> Tensor:
        modes = [(layer, layer.training) for layer in self.module.modules()]
        self.module.eval()
        logits = self._call(embeddings)
        for layer, was_training in modes:
            layer.training = was_training
        return logits

    @torch.no_grad()
    def _probe(self) -> Tensor:
        """Compute the logits of an input that needs no random generator, at scales from 0.01 to 1."""
        fields, dim = self._input_shape
        values = torch.arange(PROBE_ROWS * fields * dim, dtype=torch.float64).square().sin()
        scales = torch.logspace(-2, 0, PROBE_ROWS).view(-1, 1, 1)
        return self._call_in_eval_mode(values.view(PROBE_ROWS, fields, dim).float() * scales).float()

    def _fault(self, problem: str) -> UsageError:
        return UsageError(f'model.backbone "{self._import_path}" {problem}')

    def _failure(self, what: str, error: BaseException) -> UsageError:
        return self._fault(f"{what}. {SnapshotImporter(self._code).describe(error)}")


def _is_module_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)
