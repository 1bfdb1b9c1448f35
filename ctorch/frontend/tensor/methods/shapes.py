"""The methods that view, cut, rearrange and index a tensor."""

from ctorch.frontend.calling.mutation import in_place, view_in_place
from ctorch.frontend.core import storage
from ctorch.frontend.ops.indexing import gathering, indexed, segments, subscripts
from ctorch.frontend.ops.shape import (
    diagonals,
    overwriting,
    rearranging,
    reshaping,
    splitting,
    strided,
    views,
)
from ctorch.frontend.tensor import sharing, storages
from ctorch.frontend.tensor.exporting import checked


class ShapeMethods:
    __slots__ = ()

    expand = views.expand
    expand_as = checked(views.expand_as)
    flatten = views.flatten
    narrow = views.narrow
    narrow_copy = views.narrow_copy
    permute = views.permute
    reshape = views.reshape
    select = views.select
    unbind = views.unbind
    view = views.view
    squeeze, squeeze_ = views.squeeze, view_in_place(views.squeeze)
    t, t_ = views.t, view_in_place(views.t)
    transpose, transpose_ = views.transpose, view_in_place(views.transpose)
    unsqueeze, unsqueeze_ = views.unsqueeze, view_in_place(views.unsqueeze)

    as_strided, as_strided_ = strided.as_strided, view_in_place(strided.as_strided)
    data_ptr = storages.data_ptr
    is_set_to = storage.is_set_to
    storage_offset = storages.storage_offset
    resize_ = storages.resize_
    resize_as_ = storages.resize_as_
    set_ = storages.set_
    untyped_storage = storages.untyped_storage
    is_shared = sharing.is_shared
    share_memory_ = sharing.share_memory_

    broadcast_to = reshaping.broadcast_to
    movedim = reshaping.movedim
    ravel = reshaping.ravel
    reshape_as = checked(reshaping.reshape_as)
    swapaxes, swapaxes_ = reshaping.swapaxes, view_in_place(reshaping.swapaxes)
    unflatten = reshaping.unflatten
    view_as = checked(reshaping.view_as)
    moveaxis = movedim
    swapdims, swapdims_ = transpose, transpose_

    chunk = unsafe_chunk = splitting.chunk
    tensor_split = checked(splitting.tensor_split)
    unfold = splitting.unfold
    split = unsafe_split = splitting.split_method
    dsplit = splitting.dsplit
    hsplit = splitting.hsplit
    split_with_sizes = splitting.split_with_sizes
    vsplit = splitting.vsplit

    as_strided_scatter = overwriting.as_strided_scatter
    diagonal_scatter = overwriting.diagonal_scatter
    select_scatter = overwriting.select_scatter
    slice_scatter = overwriting.slice_scatter

    flip = rearranging.flip
    fliplr = rearranging.fliplr
    flipud = rearranging.flipud
    repeat = rearranging.repeat
    repeat_interleave = rearranging.repeat_interleave
    roll = rearranging.roll
    rot90 = rearranging.rot90
    tile = rearranging.tile

    diag = diagonals.diag
    diag_embed = diagonals.diag_embed
    diagflat = diagonals.diagflat
    diagonal = diagonals.diagonal
    fill_diagonal_ = diagonals.fill_diagonal_
    trace = diagonals.trace
    tril, tril_ = diagonals.tril, in_place(diagonals.tril)
    triu, triu_ = diagonals.triu, in_place(diagonals.triu)

    gather = gathering.gather
    index_select = gathering.index_select
    masked_select = checked(gathering.masked_select)
    take = checked(gathering.take)
    take_along_dim = checked(gathering.take_along_dim)
    index_add = checked(gathering.index_add)
    index_add_ = checked(gathering.index_add_)
    index_copy = checked(gathering.index_copy)
    index_copy_ = checked(gathering.index_copy_)
    scatter = checked(gathering.scatter)
    scatter_ = checked(gathering.scatter_)
    index_fill, index_fill_ = gathering.index_fill, gathering.index_fill_
    masked_scatter = checked(gathering.masked_scatter)
    masked_scatter_ = checked(in_place(gathering.masked_scatter))
    scatter_add = checked(gathering.scatter_add)
    scatter_add_ = checked(gathering.scatter_add_)
    put, put_ = checked(gathering.put), checked(gathering.put_)
    index_reduce = checked(segments.index_reduce)
    index_reduce_ = checked(segments.index_reduce_)
    scatter_reduce = checked(segments.scatter_reduce)
    scatter_reduce_ = checked(segments.scatter_reduce_)

    argwhere = indexed.argwhere
    nonzero = indexed.nonzero
    nonzero_static = indexed.nonzero_static
    index_put = checked(subscripts.index_put)
    index_put_ = checked(subscripts.index_put_)
    __getitem__ = subscripts.getitem
    __setitem__ = subscripts.setitem
