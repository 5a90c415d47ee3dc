"""Datasets, samplers and the `DataLoader` that turns them into batches."""

from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily
from evenflow.utils.data._collation import default_collate as default_collate, default_convert as default_convert
from evenflow.utils.data._worker import get_worker_info as get_worker_info
from evenflow.utils.data.dataloader import DataLoader as DataLoader
from evenflow.utils.data.dataset import (
    ChainDataset as ChainDataset,
    ConcatDataset as ConcatDataset,
    Dataset as Dataset,
    IterableDataset as IterableDataset,
    StackDataset as StackDataset,
    Subset as Subset,
    TensorDataset as TensorDataset,
    random_split as random_split,
)
from evenflow.utils.data.distributed import DistributedSampler as DistributedSampler
from evenflow.utils.data.sampler import (
    BatchSampler as BatchSampler,
    RandomSampler as RandomSampler,
    Sampler as Sampler,
    SequentialSampler as SequentialSampler,
    SubsetRandomSampler as SubsetRandomSampler,
    WeightedRandomSampler as WeightedRandomSampler,
)

serve_lazily(__name__)

_adopt_exports(__name__)
