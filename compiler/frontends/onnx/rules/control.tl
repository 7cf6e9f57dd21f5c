# If, Loop and Scan, and the sequences and optionals that exist only while compiling. A subgraph is a function from a list
# to a list.

fn _ranks_of(values) { return [[value.dtype, value.ndim] if is_tensor(value) else none for value in values] }
fn _shapes_of(values) { return [value.shape for value in values] }

fn If(Condition, then_branch, else_branch) {
  condition = _scalar(Condition)
  settled = _settled(condition)
  if settled in [[true], [false]] { return then_branch([]) if settled[0] else else_branch([]) }
  # Branches of different ranks cannot share a tape. If sizes choose between them, it is for the usual sizes.
  if settled != none and _ranks_of(_rehearsed(then_branch, [])) != _ranks_of(_rehearsed(else_branch, [])) {
    holds = _typical(settled[0]) != 0
    _require(settled[0] - 1 if holds else -settled[0], "these sizes need the other branch, whose ranks differ; fix them with --set")
    return then_branch([]) if holds else else_branch([])
  }
  # Otherwise the condition must be known, and the error names the inputs that it depends on.
  fn check(first, second) { if _ranks_of(first) != _ranks_of(second) { _known(condition) } }
  return _branch(condition, then_branch, else_branch, check)
}

# What a turn gives for what it was given, which a scan needs to be of the same shapes.
fn _carried(after, before) {
  for part, old in zip(after, before) {
    assert is_tensor(old) and is_tensor(part) and part.ndim == old.ndim, "only a loop that can be unrolled may carry a sequence, or change a rank"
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
  any_turn = detach(where(going & (limit < 0), limit, turn))
  fn rehearse() { return _rehearsed(fn(carried) { return advance(any_turn, carried) }, [detach(each) for each in Carried]) }
  again, after, item = rehearse()
  shapes = _shapes_of(item)
  # A size that the body computes is a new symbol at each rehearsal. It is none in `shapes`.
  if [each for each in item if not _is_fixed(each.size)] != [] {
    shapes = [[size if [size] == [other] else none for size, other in zip(shape, second.shape)] for shape, second in zip(shapes, rehearse()[2])]
  }
  starts = [[_or(size, 0) for size in shape] for shape in shapes] if stacks == none else [stack.shape[1:] for stack in stacks]
  empty = [zeros([0] + shape, dtype = each.dtype) for shape, each in zip(starts, item)]
  if goes_on() == [false] { return Carried + empty }
  fn advance_alike(number, carried) {
    going, after, own = advance(turn + number, carried)
    return going, after, [_fit(each, [_or(size, its) for size, its in zip(shape, each.shape)]) for each, shape in zip(own, shapes)]
  }
  turns = _elements(maximum(limit - turn, 0))[0]
  is_counted = _settled(going) == [true] and _settled(again) == [true] and (item != [] or not is_tensor(turns))
  if is_counted and _shapes_of(after) == _shapes_of(Carried) and shapes == _shapes_of(item) {
    Carried, more = scan(fn(carried, number) { return advance_alike(number, carried)[1:] }, Carried, _numbers(_size([turns])))
  } else {
    Carried, more = _open_loop(advance_alike, going, turns, Carried, empty)
  }
  return Carried + (more if stacks == none else [_concatenated([early, late], 0) for early, late in zip(stacks, more)])
}

# A stack takes the sizes that the body computes from its first item.
fn _with_item(stack, item, turn) {
  for axis, size in enumerate(item.shape) {
    if [size] != [stack.shape[axis + 1]] {
      assert (turn == 0) | equal(size, stack.shape[axis + 1]), "a scan output must have the same shape at every turn"
      stack = _part(_padded(stack, axis + 1, 0, size), axis + 1, 0, size)
    }
  }
  return slice_scatter(stack, item[none], 0, turn)
}

# A loop that may end before its `turns`, or change shapes. Its stacks have room for all turns if those are a size or
# few. Otherwise an outer loop doubles them whenever they are full.
fn _open_loop(advance, going, turns, carried, empty) {
  end = 3 + len(carried)
  fn with_condition(state, room) { return [state[1] & (state[2] < room)] + state[1:] }
  # The state is the condition, whether the model goes on, the turn, what is carried and the stacks.
  fn filled(state, room) {
    fn step(state) {
      going, after, items = advance(state[2], state[3:end])
      stacks = [_with_item(stack, item, state[2]) for stack, item in zip(state[end:], items)]
      return with_condition([none, going, state[2] + 1] + after + stacks, room)
    }
    return _loop(with_condition(state, room), step)
  }
  fn doubled(state) {
    stacks = [_padded(_fit(stack, _resized(stack.shape, 0, len(state[end]))), 0, 0, len(state[end]) + 16) for stack in state[end:]]
    return with_condition(filled(state[:end] + stacks, minimum(i64(turns), len(stacks[0]))), turns)
  }
  fits = empty == [] or (not is_tensor(turns) and (turns <= 1024 if _is_fixed(turns) else _bound(turns) < 2 ** 31))
  state = [none, going, i64(0)] + carried + [_padded(stack, 0, 0, turns) if fits else stack for stack in empty]
  state = filled(state, turns) if fits else _loop(with_condition(state, turns), doubled)
  return state[3:end], [_part(stack, 0, 0, _computed_size(state[2])) for stack in state[end:]]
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
  if Sizes != none and Sizes.ndim > 0 { return [_parts(X, axis, _sizes(Sizes))] }
  parts = split(X, 1 if Sizes == none else _number(Sizes), axis)
  return [[squeeze(part, axis) for part in parts] if Sizes == none and keepdims == 0 else parts]
}

fn Optional(X = none, type = none) { return [X] }
fn OptionalHasElement(X = none) { return tensor(is_tensor(X) or is_list(X)) }

fn OptionalGetElement(X) {
  assert is_tensor(X) or is_list(X), "the optional is empty"
  return [X]
}
