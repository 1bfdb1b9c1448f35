"""Cases of views, writes and indexing."""

from parity_support import case, data, leaf, raises, refused, refused_or_equal, through, val

# Views, in-place operations and version counters


@case
def write_to_view_changes_base_gradient(T):
    """In-place on views: a write through a slice becomes part of the base's history."""
    x, scale = data(T, 3, 4, grad=True), data(T, 2, seed=1, grad=True)
    base = x * 2
    base[1:, ::2].mul_(scale)
    base[0, 1:3] = 0
    return through(T, base, x, scale)


@case
def write_to_base_changes_older_view(T):
    """In-place on views: a view taken earlier follows a later write to its base."""
    x = data(T, 2, 3, grad=True)
    base = T.zeros(2, 3)
    column = base[:, 1]
    before = column.requires_grad
    base.add_(x * x)
    return before, column.requires_grad, through(T, column, x)


@case
def filling_a_buffer_step_by_step(T):
    """In-place on views: a plain buffer joins the graph, and overwritten parts get none."""
    x, s = data(T, 3, 2, grad=True), leaf(T, 0.5)
    buffer = T.zeros(4, 2)
    for i in range(3):
        buffer[i + 1] = (buffer[i] + x[i]).tanh()
    buffer[T.tensor([[False, True], [True, False], [False, False], [False, True]])] = s
    buffer[2].copy_(x[0].double())
    return buffer.is_leaf, through(T, buffer, x, s)


@case
@raises(RuntimeError)
def saved_input_changed_through_view(T):
    """Version counters: a base and its views count writes together."""
    hidden = data(T, 4, grad=True) + 1
    loss = hidden.sin().sum()
    hidden[2:].zero_()
    loss.backward()


@case
def forbidden_and_harmless_writes(T):
    """In-place guards: leaves and unbind results are protected, unsaved inputs are not."""
    x = data(T, 2, 2, grad=True)
    piece = (x * 1).unbind(0)[0][:1]
    guards = [
        refused(lambda: x.add_(1)),
        refused(lambda: x[0].mul_(2)),
        refused(lambda: piece.mul_(2)),
    ]
    with T.no_grad():
        x[1].sub_(1)
    hidden = x * 3
    out = hidden + 1
    hidden.zero_()
    return guards, x.is_leaf, through(T, out, x)


@case
def writes_to_overlapping_memory(T):
    """Overlapping memory: a write is refused or right, never silently wrong."""
    wide = T.ones(3, 1).expand(3, 4)
    line, twice = T.arange(6.0), T.arange(4.0)
    shifted = refused_or_equal(lambda: line[1:].add_(line[:-1]), [1.0, 3.0, 5.0, 7.0, 9.0])
    return refused(lambda: wide.add_(1)), shifted, val(twice.add_(twice))


@case
def what_shares_memory(T):
    """View or copy: NumPy's choices differ for flip, single elements and impossible views."""
    makers = {
        "flip": lambda x: x.flip(0),
        "element": lambda x: x[1, 2],
        "reshape": lambda x: x.reshape(3, 2),
        "reshape of transpose": lambda x: x.t().reshape(6),
        "flatten": lambda x: x.flatten(),
        "contiguous": lambda x: x.contiguous(),
        "same dtype": lambda x: x.to(T.float32),
        "cat of one": lambda x: T.cat([x]),
        "list index": lambda x: x[[0]],
    }
    out = {}
    for name, make in makers.items():
        x = T.ones(2, 3)
        make(x).zero_()
        out[name] = val(x)
    turned = T.ones(2, 3).t()
    return out, refused(lambda: turned.view(6))


# Indexing


@case
def repeated_indices_add_their_gradients(T):
    """Repeated indices: every use of an element contributes to its gradient."""
    x = data(T, 4, 3, grad=True)
    rows, ids = T.tensor([3, 0, -1, 3]), T.tensor([[1, 1, 0], [2, 1, 0]])
    return [
        through(T, x[rows], x),
        through(T, x[rows, T.tensor([2, 2, 2, 0])], x),
        through(T, T.nn.functional.embedding(ids, x, padding_idx=0), x),
    ]


@case
def indexing_rules_unlike_numpy(T):
    """Indexing: integers apply before lists, and some indices NumPy takes are errors."""
    x = T.arange(24).reshape(2, 3, 4)
    table, minus_one, two = data(T, 3, 2), T.tensor([-1]), T.tensor([2])
    return {
        "integer, slice, list": val(x[1, :, [0, 3]]),
        "one-element tensor": val(x[T.tensor([1]), :]),
        "negative step": refused(lambda: x[::-1]),
        "past the end": refused(lambda: x[two]),
        "negative token": refused(lambda: T.nn.functional.embedding(minus_one, table)),
        "bad dim": refused(lambda: x.sum(3)),
    }
