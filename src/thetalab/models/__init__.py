"""One plain nn.Module per method. This package needs torch alone."""

from thetalab.models.affine import AffineModel, coefficients_of, is_affine, is_ridge
from thetalab.models.anomaly import Anomaly
from thetalab.models.base import Model, Network, same_objective
from thetalab.models.cnn import CNN
from thetalab.models.collaborative import Collaborative
from thetalab.models.custom import Custom
from thetalab.models.distributions import distribution_of
from thetalab.models.ensemble import Ensemble
from thetalab.models.kmeans import KMeans
from thetalab.models.linear import Linear
from thetalab.models.logistic import Logistic
from thetalab.models.mixture import Mixture
from thetalab.models.mixture_bag import MixtureBag
from thetalab.models.mlp import MLP
from thetalab.models.pca import PCA
from thetalab.models.ranking import Ranking
from thetalab.models.registry import model_arguments, model_class, model_options, register
from thetalab.models.svm import SVM
from thetalab.models.trees import Trees

__all__ = [
    "CNN",
    "MLP",
    "PCA",
    "SVM",
    "AffineModel",
    "Anomaly",
    "Collaborative",
    "Custom",
    "Ensemble",
    "KMeans",
    "Linear",
    "Logistic",
    "Mixture",
    "MixtureBag",
    "Model",
    "Network",
    "Ranking",
    "Trees",
    "coefficients_of",
    "distribution_of",
    "is_affine",
    "is_ridge",
    "model_arguments",
    "model_class",
    "model_options",
    "register",
    "same_objective",
]
