"""Any nn.Module and loss function, as a model that `fit` can train."""

from collections.abc import Callable

from torch import Tensor, nn

from thetalab.linalg.sparse import Matrix
from thetalab.models.base import Network


class Custom(Network):
    """Any module and its loss, as a model for `fit` or a `Learner`.

    Args:
        module: What to train.
        loss: `loss(module, x, y)`, or `loss(module, x)` without targets. It returns the mean over
            the rows, as it does for `gradcheck.check`.

    Examples:
        >>> def loss(module, x, y):
        ...     return torch.nn.functional.huber_loss(module(x)[:, 0], y)
        >>> Custom(torch.nn.Linear(3, 1), loss)(torch.ones(5, 3)).shape
        torch.Size([5, 1])
    """

    def __init__(self, module: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__(n_features=0)
        self.module = module
        self.mean_loss = loss

    def forward(self, x: Matrix) -> Tensor:
        return self.module(x)

    def loss(self, x: Matrix, y: Tensor | None) -> Tensor:
        batch = (x,) if y is None else (x, y)
        return self.mean_loss(self.module, *batch).expand(len(x))

    def prepare(self, x: Matrix, y: Tensor | None, weight: Tensor | None) -> None:
        if weight is not None:
            raise ValueError("Row weights need a loss per row: subclass Model instead.")

    def working_width(self, x: Matrix) -> int:
        return 1024
