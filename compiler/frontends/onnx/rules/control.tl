# If, Loop and Scan, and the sequences and optionals that exist only while compiling. A subgraph is a function from a list
# to a list.

fn _types_of(values) { return [[value.dtype, value.shape] if is_tensor(value) else none for value in values] }

fn If(Condition, then_branch, else_branch) {
  condition = _scalar(Condition)
  settled = _settled(condition)
  if settled in [[true], [false]] { return then_branch([]) if settled[0] else else_branch([]) }
  # Branches of different shapes cannot share a tape. If sizes choose between them, it is for the usual sizes.
  if settled != none and _types_of(_rehearsed(then_branch, [])) != _types_of(_rehearsed(else_branch, [])) {
    holds = _typical(settled[0]) != 0
    _require(settled[0] - 1 if holds else -settled[0], "these sizes need the other branch, whose shapes differ; fix them with --set")
    return then_branch([]) if holds else else_branch([])
  }
  return then_branch([]) if condition else else_branch([])
}

# What a turn gives for what it was given, which a loop on the tape needs to be of the same shapes.
fn _carried(after, before) {
  for part, old in zip(after, before) {
    assert is_tensor(old) and is_tensor(part) and part.ndim == old.ndim, "only a loop that can be unrolled may carry a sequence, or change a rank"
    for size, other in zip(part.shape, old.shape) {
      assert size == other or not _is_fixed(size - other), "only a loop that can be unrolled may change a shape, as from " + old + " to " + part
    }
  }
  return [_fit(_as(part, old), old.shape) for part, old in zip(after, before)]
}

# A loop is unrolled for as long as it is known to go on, if it cannot take more than 128 turns or has no real limit.
fn Loop(Limit = none, Condition = none, *Carried, body) {
  assert Limit != none or Condition != none, "a loop with neither a trip count nor a condition never ends"
  count, turn, items = len(Carried), 0, []
  limit = i64(2 ** 62) if Limit == none else _scalar(Limit)
  going = tensor(true) if Condition == none else _scalar(Condition)
  fn advance(number, carried) {
    results = body([i64(number), tensor(true)] + carried)
    return tensor(true) if Condition == none else _scalar(results[0]), results[1:count + 1], results[count + 1:]
  }
  fn goes_on() { return _settled(going & (turn < limit)) }
  while turn < 128 and goes_on() == [true] and _settled((limit <= 128) | (limit >= 2 ** 31 - 1)) == [true] {
    going, Carried, item = advance(turn, Carried)
    items += [item]
    turn += 1
  }
  stacks = [stack([item[which] for item in items]) for which in range(len(items[0]))] if turn > 0 else none
  if goes_on() == [false] and turn > 0 { return Carried + stacks }

  _carried(Carried, Carried)
  # A detached value is unknown. If the body needs to know its turn, the error names the inputs that prevent unrolling.
  any_turn = detach(where(going, limit, 0))
  again, after, item = _rehearsed(fn(carried) { return advance(any_turn, carried) }, [detach(each) for each in Carried])
  if goes_on() == [false] { return Carried + [zeros([0] + each.shape, dtype = each.dtype) for each in item] }
  counted = _settled(limit) != none and _settled(going) == [true] and _settled(again) == [true]
  if counted or item != [] { return _counted_loop(advance, Carried, stacks, turn, limit, going, again) }
  turn = i64(turn)
  while going & (turn < limit) {
    going, changed, nothing = advance(turn, Carried)
    Carried = _carried(changed, Carried)
    turn += 1
  }
  return Carried
}

# The stacked outputs have a row for each turn, so the number of turns must be known.
fn _counted_loop(advance, carried, stacks, first, limit, going, again) {
  turns = maximum(_number(limit) - first, 0)
  assert _number(going) == true and _settled(again) == [true] and _bound(turns) < 2 ** 61, (
    "the number of turns depends on what the loop computes, and so would the shapes of its scan outputs")
  fn step(carried, number) {
    going, after, item = advance(number, carried)
    return _carried(after, carried), item
  }
  carried, more = scan(step, carried, _numbers(turns) + first)
  return carried + (more if stacks == none else [concat([early, late]) for early, late in zip(stacks, more)])
}

fn Scan_9(*Inputs, body, num_scan_inputs, scan_input_axes = none, scan_input_directions = none, scan_output_axes = none,
          scan_output_directions = none) {
  return _scanned(Inputs, body, num_scan_inputs, scan_input_axes, scan_input_directions, scan_output_axes, scan_output_directions)
}

fn _scanned(inputs, body, scanned, input_axes, input_directions, output_axes, output_directions) {
  assert scanned > 0 and scanned <= len(inputs), "num_scan_inputs is " + scanned
  count, usual = len(inputs) - scanned, [0] * scanned
  fn directed(x, direction) { return flip(x, 0) if direction != 0 else x }
  sequences = [directed(moveaxis(x, axis, 0), direction)
               for x, axis, direction in zip(inputs[count:], _or(input_axes, usual), _or(input_directions, usual))]
  fn step(carried, items) {
    results = body(carried + items)
    return _carried(results[:count], carried), results[count:]
  }
  carried, stacks = scan(step, inputs[:count], [_fit(x, _resized(x.shape, 0, len(sequences[0]))) for x in sequences])
  usual = [0] * len(stacks)
  return carried + [moveaxis(directed(y, direction), 0, axis)
                    for y, axis, direction in zip(stacks, _or(output_axes, usual), _or(output_directions, usual))]
}

# In opset 8, every tensor has a batch axis first.
fn Scan_8(Lengths = none, *Inputs, body, num_scan_inputs, directions = none) {
  assert Lengths == none, "sequence_lens is not supported"
  fn one_row(nothing, row) { return [], _scanned(row, body, num_scan_inputs, none, directions, none, none) }
  return scan(one_row, [], [_fit(x, _resized(x.shape, 0, len(Inputs[0]))) for x in Inputs])[1]
}

# ------------------------------------------------------------------------ Sequences and optionals

fn _place_in(sequence, position, otherwise, spare) {
  assert is_list(sequence), "expected a sequence, found " + sequence
  place = otherwise if position == none else _number(position)
  assert _is_fixed(place) and place >= -len(sequence) and place < len(sequence) + spare, (
    "position " + place + " is not in a sequence of " + len(sequence))
  return place + len(sequence) if place < 0 else place
}

fn SequenceEmpty(dtype = 1) { return [[]] }
fn SequenceConstruct(*Items) { return [Items] }
fn SequenceLength(Sequence) { return i64(len(Sequence)) }
fn SequenceAt(Sequence, Position) { return Sequence[_place_in(Sequence, Position, none, 0)] }

fn SequenceInsert(Sequence, Item, Position = none) {
  place = _place_in(Sequence, Position, len(Sequence), 1)
  return [Sequence[:place] + [Item] + Sequence[place:]]
}

fn SequenceErase(Sequence, Position = none) {
  place = _place_in(Sequence, Position, -1, 0)
  return [Sequence[:place] + Sequence[place + 1:]]
}

fn SequenceMap(*Inputs, body, outputs) {
  rows = [body([each[place] if is_list(each) else each for each in Inputs]) for place in range(len(Inputs[0]))]
  return [[row[which] for row in rows] for which in range(outputs)]
}

fn ConcatFromSequence(Sequence, axis, new_axis = 0) {
  return _concatenated([unsqueeze(each, axis) for each in Sequence] if new_axis != 0 else Sequence, axis)
}

fn SplitToSequence(X, Sizes = none, axis = 0, keepdims = 1) {
  if Sizes != none and Sizes.ndim > 0 { return [_parts(X, axis, _known(Sizes))] }
  parts = split(X, 1 if Sizes == none else _number(Sizes), axis)
  return [[squeeze(part, axis) for part in parts] if Sizes == none and keepdims == 0 else parts]
}

fn Optional(X = none, type = none) { return [X] }
fn OptionalHasElement(X = none) { return tensor(is_tensor(X) or is_list(X)) }

fn OptionalGetElement(X) {
  assert is_tensor(X) or is_list(X), "the optional is empty"
  return [X]
}
