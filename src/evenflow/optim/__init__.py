"""Optimizers, and schedules for their learning rates."""

from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily as _serve_lazily
from evenflow.optim import lr_scheduler as lr_scheduler
from evenflow.optim._adaptive import Adadelta as Adadelta, Adagrad as Adagrad, RMSprop as RMSprop
from evenflow.optim.adam import Adam as Adam, AdamW as AdamW
from evenflow.optim.optimizer import Optimizer as Optimizer
from evenflow.optim.sgd import SGD as SGD
from evenflow.optim.sparse_adam import SparseAdam as SparseAdam

_serve_lazily(__name__)

_adopt_exports(__name__)
