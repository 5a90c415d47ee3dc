"""Training in several processes, on MPI. It needs the `mpi` extra, which only `init_process_group` imports."""

from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily as _serve_lazily
from evenflow.distributed import _job as _job, _membership as _membership
from evenflow.distributed._collectives import (
    all_gather as all_gather,
    all_gather_into_tensor as all_gather_into_tensor,
    all_gather_single as all_gather_single,
    barrier as barrier,
    broadcast as broadcast,
    gather as gather,
    scatter as scatter,
)
from evenflow.distributed._groups import (
    GroupMember as GroupMember,
    ProcessGroup as ProcessGroup,
    get_backend as get_backend,
    get_global_rank as get_global_rank,
    get_group_rank as get_group_rank,
    get_process_group_ranks as get_process_group_ranks,
    get_rank as get_rank,
    get_world_size as get_world_size,
    is_initialized as is_initialized,
)
from evenflow.distributed._membership import (
    Backend as Backend,
    destroy_process_group as destroy_process_group,
    get_default_backend_for_device as get_default_backend_for_device,
    init_process_group as init_process_group,
    is_available as is_available,
    new_group as new_group,
)
from evenflow.distributed._messages import irecv as irecv, isend as isend, recv as recv, send as send
from evenflow.distributed._objects import (
    all_gather_object as all_gather_object,
    broadcast_object_list as broadcast_object_list,
    gather_object as gather_object,
    scatter_object_list as scatter_object_list,
)
from evenflow.distributed._reductions import (
    ReduceOp as ReduceOp,
    all_reduce as all_reduce,
    reduce as reduce,
    reduce_scatter as reduce_scatter,
    reduce_scatter_single as reduce_scatter_single,
    reduce_scatter_tensor as reduce_scatter_tensor,
)
from evenflow.distributed._work import Work as Work

group = GroupMember
is_gloo_available = is_mpi_available = is_nccl_available = is_available

_serve_lazily(__name__)

# Done at import, because programs read RANK, and may fail, before they call anything here.
_job.follow_launcher()
if _job.must_announce_exit():
    _membership.leave_at_exit()

_adopt_exports(__name__)
