"""Calls on DTensors. Each rank makes the call on its own shards, by rules that the compiler proves from the source."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from tkw._aliases import is_same_view, shares_storage
from tkw._derivable import shape_of
from tkw._errors import ArgumentError
from tkw._function import is_tracked
from tkw._native import Kernel
from tkw._parameters import Parameter, as_returned, as_tuple, counted_dims, is_written, refuse

REDUCIBLE = ("i8", "u8", "i32", "i64", "f16", "bf16", "tf32", "f32", "f64")
"""The types that PyTorch's collectives can combine."""
EXTREMES = {Partial("max"): torch.amax, Partial("min"): torch.amin}


class Rule(NamedTuple):
    """How the ranks along one dimension of a mesh share a call, as `tkw_sharding_rule` says."""

    dims: tuple[str, ...]
    """A dimension, and perhaps its groups. With none, each does it all."""
    placements: tuple[Placement, ...]
    unit: int = 1
    group_size: int = 0


class Layout(NamedTuple):
    """How one tensor is spread over a mesh, and how the gradients of its local tensors then are."""

    mesh: DeviceMesh
    placements: tuple[Placement, ...]
    gradient: tuple[Placement, ...]

    @property
    def transposed(self) -> "Layout":
        return Layout(self.mesh, self.gradient, self.placements)


def rules_of(kernel: Kernel) -> list[Rule]:
    def placement(parameter: Parameter, kind: str, dims: tuple[str, ...]) -> Placement:
        if kind == "sharded":
            return Shard(next(axis for axis, dim in enumerate(parameter.dims) if dim in dims))
        return Replicate() if kind == "replicated" else Partial(kind)

    if Rule not in kernel._derived:
        try:
            proved = kernel._sharding()
        except ArgumentError:
            proved = []  # Compiled code has no source to prove anything from.
        found = [Rule((), (Replicate(),) * len(kernel.parameters))]
        for dim, unit, kinds, groups, group_size in proved:
            dims = (dim, groups) if groups else (dim,)
            pairs = [(each, placement(each, kind, dims)) for each, kind in zip(kernel.parameters, kinds, strict=True)]
            if all(each.type in REDUCIBLE for each, place in pairs if place.is_partial()):
                found.append(Rule(dims, tuple(place for _, place in pairs), unit, group_size))
        kernel._derived[Rule] = found
    rules: list[Rule] = kernel._derived[Rule]
    return rules


def chunks(extent: int, ranks: int) -> set[int]:
    """The extents of the shards that DTensor makes."""
    size = -(-extent // ranks)
    return {min(size, max(extent - rank * size, 0)) for rank in range(ranks)}


def extents_of(kernel: Kernel, tensors: dict[int, DTensor]) -> dict[str, int]:
    """Every rank must learn of a mismatch, which its own shards might hide."""
    extents: dict[str, int] = {}
    for i, x in tensors.items():
        parameter = kernel.parameters[i]
        if x.ndim != len(parameter.dims):
            raise refuse(kernel, parameter, f"has rank {x.ndim}, but the kernel declares {len(parameter.dims)}")
        for dim, extent in zip(counted_dims(parameter), x.shape, strict=False):
            if extents.setdefault(dim, extent) != extent:
                raise refuse(kernel, parameter, f"has a mismatched extent: it has {dim} = {extent}, not {extents[dim]}")
    return extents


def choose_rules(kernel: Kernel, values: Sequence[Any], mesh: DeviceMesh) -> list[Rule]:
    """For each dimension of the mesh, the one that moves the fewest bytes of the arguments."""
    tensors = {i: value for i, value in enumerate(values) if isinstance(value, DTensor)}
    shards = {dim: {extent} for dim, extent in extents_of(kernel, tensors).items()}
    # A maximum's gradient goes to just one rank, and one view passed twice cannot be both a part and the whole.
    is_aliased = len(set(map(id, tensors.values()))) < len(tensors) and any(
        is_written(kernel.parameters[i]) for i in tensors
    )
    refused = {"max", "min", "sum"} if is_aliased else {"max", "min"} if is_tracked(values) else set()

    def split(dim: str, axis: int) -> set[int]:
        return {part for extent in shards.get(dim, ()) for part in chunks(extent, mesh.size(axis))}

    def keeps_groups(rule: Rule, axis: int) -> bool:
        extents = [part for dim in rule.dims for part in split(dim, axis)]
        if len(extents) != 2:
            return False  # The shards of one are uneven.
        size, remainder = divmod(extents[0], extents[1])
        return remainder == 0 and rule.group_size in (0, size)

    def suits(rule: Rule, axis: int) -> bool:
        if not rule.dims:
            return True
        return (
            not any(isinstance(each, Partial) and each.reduce_op in refused for each in rule.placements)
            and any(rule.placements[i].is_shard() and x.placements[axis].is_shard() for i, x in tensors.items())
            and all(dim in shards for dim in rule.dims)
            and all(part > 0 and part % rule.unit == 0 for dim in rule.dims for part in split(dim, axis))
            and (len(rule.dims) == 1 or keeps_groups(rule, axis))
        )

    def bytes_moved(rule: Rule, axis: int) -> int:
        def stays(has: Placement, needs: Placement) -> bool:
            return bool(has.is_replicate() or (has == needs and has.is_shard()))

        return sum(
            x.numel() * x.itemsize for i, x in tensors.items() if not stays(x.placements[axis], rule.placements[i])
        )

    chosen = []
    for axis in range(mesh.ndim):
        rule = min((each for each in rules_of(kernel) if suits(each, axis)), key=lambda each: bytes_moved(each, axis))
        shards |= {dim: split(dim, axis) for dim in rule.dims}
        chosen.append(rule)
    return chosen


def local_of(tensor: DTensor) -> torch.Tensor:
    local = tensor.to_local()
    return local.wait() if isinstance(local, AsyncCollectiveTensor) else local


def placed(tensor: DTensor, placements: tuple[Placement, ...]) -> DTensor:
    return tensor if tensor.placements == placements else tensor.redistribute(placements=placements)


def stacked(local: torch.Tensor, mesh: DeviceMesh, axis: int) -> torch.Tensor:
    """The tensors of all the ranks along that dimension of the mesh."""
    apart = [Shard(0) if each == axis else Replicate() for each in range(mesh.ndim)]
    return local_of(placed(DTensor.from_local(local[None], mesh, apart), (Replicate(),) * mesh.ndim))


# Each of these two is the other's backward. DTensor's own functions would guess the placements of gradients, and in
# some versions they drop a second derivative.


class Scatter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: DTensor, layout: Layout) -> torch.Tensor:
        ctx.layout, ctx.shape, ctx.placements = layout, tensor.shape, None
        if tensor.placements != layout.placements:
            ctx.placements = tuple(Replicate() if each.is_partial() else each for each in tensor.placements)
        return local_of(placed(tensor, layout.placements)).detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[DTensor, None]:
        return Gather.apply(gradient.contiguous(), ctx.layout.transposed, ctx.shape, ctx.placements), None


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, local: torch.Tensor, layout: Layout, shape: torch.Size, wanted: tuple[Placement, ...] | None
    ) -> DTensor:
        ctx.layout = layout
        strides = torch.empty(shape, device="meta").stride()
        tensor = DTensor.from_local(local.detach(), layout.mesh, layout.placements, shape=shape, stride=strides)
        return placed(tensor, wanted or layout.placements)

    @staticmethod
    def backward(ctx: Any, gradient: DTensor) -> tuple[torch.Tensor, None, None, None]:
        return Scatter.apply(gradient, ctx.layout.transposed), None, None, None


class Sharding:
    """The ranks' parts in one call."""

    def __init__(self, mesh: DeviceMesh, rules: Sequence[Rule]) -> None:
        self.mesh = mesh
        self.rules = rules

    def placements(self, i: int) -> tuple[Placement, ...]:
        return tuple(rule.placements[i] for rule in self.rules)

    def whole(self, i: int) -> tuple[Placement, ...]:
        return tuple(Replicate() if each.is_partial() else each for each in self.placements(i))

    def on_first_rank(self, i: int, kind: Placement, x: torch.Tensor, elsewhere: torch.Tensor) -> torch.Tensor:
        """Along the dimensions of the mesh that share the call, and on which parameter `i` is of that kind."""
        places = zip(self.rules, self.mesh.get_coordinate() or (), strict=True)
        ranks = [rank for rule, rank in places if rule.dims and rule.placements[i] == kind]
        # Every rank records the same steps, so that all take part in the collectives of a backward pass.
        return torch.where(x.new_full((), not any(ranks), dtype=torch.bool), x, elsewhere) if ranks else x

    def local(self, i: int, tensor: DTensor) -> torch.Tensor:
        whole = self.whole(i)
        pairs = zip(self.rules, whole, strict=True)
        gradient = tuple(Partial() if rule.dims and each.is_replicate() else each for rule, each in pairs)
        local: torch.Tensor = Scatter.apply(tensor, Layout(self.mesh, whole, gradient))
        return self.on_first_rank(i, Partial(), local, local.new_zeros(()))

    def distributed(self, i: int, local: torch.Tensor, shape: Sequence[int]) -> DTensor:
        if local.requires_grad:
            # A result that all ranks compute must add to the gradients of the inputs only once.
            local = self.on_first_rank(i, Replicate(), local, local.detach())
        placements = list(self.placements(i))
        for axis, each in enumerate(placements):
            # A collective's own maximum would lose a NaN.
            if isinstance(each, Partial) and (extreme := EXTREMES.get(each)):
                local = extreme(stacked(local, self.mesh, axis), 0)
                placements[axis] = Replicate()
        layout = Layout(self.mesh, tuple(placements), self.whole(i))
        tensor: DTensor = Gather.apply(local, layout, torch.Size(shape), None)
        return tensor


def with_one_name(kernel: Kernel, values: Sequence[Any]) -> list[Any]:
    """Another DTensor on the memory of one that is written gives way to that one, so that a copy serves for both."""

    def is_alias(a: Any, b: Any) -> bool:
        if a is b or not isinstance(a, DTensor) or not isinstance(b, DTensor):
            return False
        ours, theirs = a._local_tensor, b._local_tensor
        is_alike = a.shape == b.shape and a.placements == b.placements
        return is_alike and shares_storage(ours, theirs) and is_same_view(ours, theirs)

    values = list(values)
    for i, target in enumerate(kernel.parameters):
        for j, other in enumerate(kernel.parameters):
            if is_written(target) and is_alias(values[i], values[j]):
                if is_tracked(values):
                    fault = f"is another DTensor on the memory of '{target.name}', which is written: pass that twice"
                    raise refuse(kernel, other, fault)
                values[j] = values[i]
    return values


def call(kernel: Kernel, values: Sequence[Any], run: Callable[[list[Any]], Any]) -> Any:
    """`run` makes the call on local tensors, so that autograd knows of it."""
    mesh = next(value for value in values if isinstance(value, DTensor)).device_mesh
    given = dict(zip((each.name for each in kernel.parameters), values, strict=True))
    for parameter, value in zip(kernel.parameters, values, strict=True):
        if isinstance(value, DTensor) and value.device_mesh != mesh:
            raise refuse(kernel, parameter, "is on another mesh than the first DTensor")
        if (
            not isinstance(value, DTensor)
            and value is not None
            and (parameter.access != "scalar" or is_tracked([value]))
        ):
            raise refuse(kernel, parameter, "is no DTensor, but another argument is")
    if mesh.get_coordinate() is None:
        raise ArgumentError(f"{kernel.name} was called on a rank that is not in the mesh of its arguments")
    values = with_one_name(kernel, values)
    sharding = Sharding(mesh, choose_rules(kernel, values, mesh))

    targets = {id(x): i for i, x in enumerate(values) if x is not None and is_written(kernel.parameters[i])}
    in_place = (
        set()
        if is_tracked(values)
        else {i for i in targets.values() if values[i].placements == sharding.placements(i) == sharding.whole(i)}
    )
    locals_ = {
        id(values[i]): local_of(values[i]) if i in in_place else sharding.local(i, values[i]).clone()
        for i in targets.values()
    }
    arguments = [
        locals_[id(x)] if id(x) in locals_ else sharding.local(i, x) if isinstance(x, DTensor) else x
        for i, x in enumerate(values)
    ]
    outputs = iter(as_tuple(run(arguments)))
    for i in targets.values():
        if i in in_place:
            torch.autograd.graph.increment_version(values[i])
        else:
            values[i].copy_(sharding.distributed(i, arguments[i], values[i].shape))
    return as_returned(
        [
            sharding.distributed(i, next(outputs), shape_of(kernel, each, given))
            for i, each in enumerate(kernel.parameters)
            if each.access == "out" and values[i] is None
        ]
    )
