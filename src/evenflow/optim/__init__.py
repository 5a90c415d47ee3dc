"""Optimizers, and schedules for their learning rates."""

from typing import TYPE_CHECKING

from evenflow.core.namespaces import serve_lazily as _serve_lazily
from evenflow.optim import lr_scheduler as lr_scheduler
from evenflow.optim.adam import Adam as Adam, AdamW as AdamW
from evenflow.optim.optimizer import Optimizer as Optimizer
from evenflow.optim.sgd import SGD as SGD

if TYPE_CHECKING:
    from evenflow.optim import swa_utils as swa_utils
    from evenflow.optim._adafactor import Adafactor as Adafactor
    from evenflow.optim._muon import Muon as Muon
    from evenflow.optim._swapping import swap_in_optimizer_params_and_state as swap_in_optimizer_params_and_state
    from evenflow.optim.adadelta import Adadelta as Adadelta
    from evenflow.optim.adagrad import Adagrad as Adagrad
    from evenflow.optim.adamax import Adamax as Adamax
    from evenflow.optim.asgd import ASGD as ASGD
    from evenflow.optim.lbfgs import LBFGS as LBFGS
    from evenflow.optim.nadam import NAdam as NAdam
    from evenflow.optim.radam import RAdam as RAdam
    from evenflow.optim.rmsprop import RMSprop as RMSprop
    from evenflow.optim.rprop import Rprop as Rprop
    from evenflow.optim.sparse_adam import SparseAdam as SparseAdam

del TYPE_CHECKING

_serve_lazily(
    __name__,
    _adafactor=["Adafactor"],
    _muon=["Muon"],
    _swapping=["swap_in_optimizer_params_and_state"],
    adadelta=["Adadelta"],
    adagrad=["Adagrad"],
    adamax=["Adamax"],
    asgd=["ASGD"],
    lbfgs=["LBFGS"],
    nadam=["NAdam"],
    radam=["RAdam"],
    rmsprop=["RMSprop"],
    rprop=["Rprop"],
    sparse_adam=["SparseAdam"],
)
