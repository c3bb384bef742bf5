"""Linear regression's gradient, with h a probability."""

from torch import Tensor
from torch.nn import functional as F

from thetalab.gradcheck.witnesses import derives
from thetalab.gradcheck.witnesses.linear import affine_gradient
from thetalab.models import Logistic


def output_error(z: Tensor, y: Tensor, softmax: bool) -> Tensor:
    """δ = a − y, from the logits z, (m, k), and the class indices y."""
    units = z.shape[1]
    target = y.reshape(-1, 1) if units == 1 else F.one_hot(y.flatten().long(), units)
    return (z.softmax(1) if softmax else z.sigmoid()) - target.to(z)


@derives(Logistic)
def logistic(model: Logistic, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    z = x @ model.weight.T + model.bias
    return affine_gradient(model, x, output_error(z, y, model.softmax))
