# Ops whose results have sizes that depend on values.

# Of a small tensor that is known when compiling, the count is known too.
fn _places_of_true(x) {
  truths = _settled(bool(x))
  if truths == none or len([truth for truth in truths if not (truth in [true, false])]) > 0 { return _true_positions(x) }
  return i64([place for place, truth in enumerate(truths) if truth])
}

fn Compress(X, Condition, axis = none) { return take(X, _places_of_true(Condition), axis) }

fn NonZero(X) {
  flat = _places_of_true(X)
  return zeros(0, len(flat), dtype = i64) if X.ndim == 0 else stack(_unraveled(flat, X.shape))
}

fn Unique(X, axis = none, sorted = 1) {
  items = flatten(X) if axis == none else moveaxis(X, axis, 0)
  rows = reshape(detach(items), len(items), _product(items.shape[1:]))
  # Stable sorts by each column, from the last to the first, put whole rows in order.
  fn by_column(order, column) { return take(order, argsort(take(column, order))), [] }
  order = argsort(rows[:, 0]) if rows.shape[1] == 1 else scan(by_column, _numbers(len(rows)), flip(rows.T, 0))[0]
  rows = index_select(rows, 0, order)
  first, inverse, counts = _distinct(order, any(rows != _rows_before(rows), 1))
  if sorted == 0 {
    first, by_place = sort(first)
    inverse, counts = take(argsort(by_place), inverse), take(counts, by_place)
  }
  return take(X, first, axis), first, inverse, counts
}

fn NonMaxSuppression(Boxes, Scores, Limit = none, Overlap = none, Least = none, center_point_box = 0) {
  batch, classes, count = Scores.shape
  boxes = f32(_fit(Boxes, [batch, count, 4]))
  one, other = boxes[..., :2], boxes[..., 2:]
  corners = [one - other / 2, one + other / 2] if center_point_box != 0 else [minimum(one, other), maximum(one, other)]
  scores, order = sort(Scores, -1, true)
  boxes = reshape(_gather(concat(corners, -1)[:, none], 2, order[..., none]), batch * classes, count, 4)
  candidates = full(scores.shape, true) if Least == none else scores > _scalar(Least)
  kept = _composite("box_suppression", [boxes, reshape(candidates, batch * classes, count), f32(_or(_scalar(Overlap), 0)),
                                        i64(_or(_scalar(Limit), 0))])[0]
  places = _true_positions(kept)
  return stack(_unraveled(places, Scores.shape)[:2] + [take(order, places)], 1)
}
