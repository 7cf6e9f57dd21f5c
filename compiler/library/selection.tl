# Results whose sizes depend on a tensor's values. Every program sees these.

# For row-major positions in `shape`, a list of the positions along each axis.
fn _unraveled(flat, shape) {
  return [fmod(quotient(flat, _product(shape[axis + 1:])), size) for axis, size in enumerate(shape)]
}

## The positions of the elements that are not zero, in row-major order, as i64[count, x.ndim]. With `as_tuple`, a list
## of one vector for each axis. The count is a computed size.
fn nonzero(x, as_tuple = false) {
  flat = _true_positions(x)
  if as_tuple { return [flat] if x.ndim == 0 else _unraveled(flat, x.shape) }
  return zeros(len(flat), 0, dtype = i64) if x.ndim == 0 else stack(_unraveled(flat, x.shape), 1)
}

## The elements of x where `mask` is true, as a vector of a computed size. The two broadcast.
fn masked_select(x, mask) {
  x = where(mask, x, x)
  return take(x, _true_positions(broadcast_to(mask, x.shape)))
}

# `order` sorts some items stably, and `differs` says which of the sorted items differ from the one before them. This
# gives where each distinct item first is, the number of the distinct item that each item is, and their counts.
fn _distinct(order, differs) {
  places = arange(len(order))
  heads = differs | (places == 0)
  starts = _true_positions(heads)
  inverse = _scatter_distinct(places, 0, order, cumsum(heads, 0) - 1)
  ends = _gather(concat([starts, i64([len(order)])]), 0, arange(len(starts)) + 1)
  return _gather(order, 0, starts), inverse, ends - starts
}

# Each row's predecessor. The first has itself.
fn _rows_before(x) { return index_select(x, 0, maximum(arange(len(x)) - 1, 0)) }

## The distinct elements in rising order, as a vector of a computed size. If asked, it also gives the place in that
## vector of each element of x, and how often each distinct element occurs. Each NaN is distinct. A gradient goes to the
## first of equal elements.
fn unique(x, return_inverse = false, return_counts = false) {
  sorted, order = sort(detach(flatten(x)))
  first, inverse, counts = _distinct(order, sorted != _rows_before(sorted))
  extras = ([reshape(inverse, x.shape)] if return_inverse else []) + ([counts] if return_counts else [])
  return take(x, first) if len(extras) == 0 else [take(x, first)] + extras
}
