# Ops that work element by element, constants and random draws. ../rules.h says how a rule is written.

fn _or(value, otherwise) { return otherwise if value == none else value }
fn _as(y, x) { return tensor(y, x.dtype) }
# Integers are exact in f64 for as long as a float function of them can be.
fn _real(x) { return _wide(x) if is_floating_point(x) else f64(x) }

fn _number(x) {
  items = _known(x)
  assert len(items) == 1, "expected one number, found " + x
  return items[0]
}

# As _known and _number, but what only a run knows becomes a computed size, and so must not be negative.
fn _sizes(x) { return none if x == none else [_computed_size(each) if is_tensor(each) else each for each in _elements(x)] }

fn _size(x) {
  items = _sizes(x)
  assert len(items) == 1, "expected one number, found " + x
  return items[0]
}

fn _has_tensor(items) { return len([item for item in items if is_tensor(item)]) > 0 }

fn _joined(function, tensors) {
  tensors = _aligned(tensors)
  result = tensors[0]
  for each in tensors[1:] { result = function(result, each) }
  return result
}

fn Identity(X) { return [X] }

# The least and the greatest value of an integer type of 2 or 4 bits, which is held in a byte, or else none.
fn _sub_byte_range(code) { return [(0, 15), (-8, 7), none, none, (0, 3), (-2, 1)][code - 21] if code in range(21, 27) else none }

# The largest finite fp8 stands for what lies past it, if that is asked for.
fn _converted(x, dtype, saturate) {
  if saturate == 0 or not (dtype in [f8e4m3, f8e5m2]) { return tensor(x, dtype) }
  largest = 448 if dtype == f8e4m3 else 57344
  return tensor(_between(x if x.dtype == f64 else f32(x), -largest, largest), dtype)
}

fn Cast(X, to, saturate = 1, round_mode = "up") {
  if _sub_byte_range(to) == none { return _converted(X, _type(to), saturate) }
  least, greatest = _sub_byte_range(to)
  return tensor(((i64(X) - least) & (greatest - least)) + least, _type(to))
}

fn CastLike(X, Target, saturate = 1, round_mode = "up") { return _converted(X, Target.dtype, saturate) }

fn BitCast(X, to) {
  assert _sub_byte_range(to) == none, "the bits of a type of less than a byte cannot be read"
  y = _bitcast(u8(X) if X.dtype == bool else X, u8 if _type(to) == bool else _type(to))
  return bool(y) if _type(to) == bool else y
}

fn Constant(value = none, sparse_value = none, value_float = none, value_floats = none, value_int = none, value_ints = none) {
  if _or(value_float, value_floats) != none { return f32(_or(value_float, value_floats)) }
  if _or(value_int, value_ints) != none { return i64(_or(value_int, value_ints)) }
  return tensor(_or(value, sparse_value))
}

# ------------------------------------------------------------------------------------- Arithmetic

fn Add(A, B) { return _joined(add, [A, B]) }
fn Sub(A, B) { return _joined(subtract, [A, B]) }
fn Mul(A, B) { return _joined(multiply, [A, B]) }
fn Div(A, B) { return _joined(quotient, [A, B]) }
fn Sum(*Terms) { return _joined(add, Terms) }
fn Mean(*Terms) { return _as(_joined(add, [_wide(each) for each in Terms]) / len(Terms), Terms[0]) }
fn Max(*Terms) { return _joined(maximum, Terms) }
fn Min(*Terms) { return _joined(minimum, Terms) }
fn Pow(X, Y) { return _as(_joined(pow, [f64(X) if is_floating_point(Y) and not is_floating_point(X) else X, Y]), X) }

fn _truncated_remainder(a, b) { return fmod(a, b) }

fn Mod(A, B, fmod = 0) {
  # Of a size by a number, this form is a size too.
  if fmod == 0 and A.size == 1 and B.size == 1 and _is_size(A) and _is_size(B) and _at_most(1, _number(B)) {
    return full(A.shape if A.ndim > B.ndim else B.shape, _number(A) % _number(B), i64)
  }
  return _joined(remainder if fmod == 0 else _truncated_remainder, [A, B])
}

fn _is_size(x) { return x.dtype == i64 and _settled(x) != none }

fn Abs(X) { return abs(X) }
fn Neg(X) { return -X }
fn Sign(X) { return sign(X) }
fn Reciprocal(X) { return 1 / X }
fn Sqrt(X) { return sqrt(X) }
fn Exp(X) { return exp(X) }
fn Log(X) { return log(X) }
fn Erf(X) { return _as(erf(X), X) }
fn Floor(X) { return floor(X) }
fn Ceil(X) { return ceil(X) }
fn Round(X) { return round(X) }
fn Sin(X) { return sin(X) }
fn Cos(X) { return cos(X) }
fn Tan(X) { return tan(X) }
fn Asin(X) { return asin(X) }
fn Acos(X) { return acos(X) }
fn Atan(X) { return atan(X) }
fn Sinh(X) { return sinh(X) }
fn Cosh(X) { return cosh(X) }
fn Tanh(X) { return tanh(X) }
fn Asinh(X) { return asinh(X) }
fn Acosh(X) { return acosh(X) }
fn Atanh(X) { return atanh(X) }

# Unlike the library's clamp, this passes over a bound that is NaN, as ONNX Runtime does, and can be worked out for a shape.
fn _between(x, low, high) {
  if low != none { x = where(x < low, low, x) }
  return x if high == none else where(x > high, high, x)
}

fn Clip(X, min = -3.4028234663852886e38, max = 3.4028234663852886e38) { return _between(X, min, max) }

fn Clip_11(X, Low = none, High = none) {
  if is_floating_point(X) { return _between(X, _scalar(Low), _scalar(High)) }
  # Integers have no gradient to pass at a bound, and this form suits sizes.
  if Low != none { X = maximum(X, _scalar(Low)) }
  return X if High == none else minimum(X, _scalar(High))
}

fn _scalar(x) { return none if x == none else reshape(x, []) }

# --------------------------------------------------------------------------- Comparisons and bits

fn Equal(A, B) { return _joined(equal, [A, B]) }
fn Less(A, B) { return _joined(less, [A, B]) }
fn LessOrEqual(A, B) { return _joined(less_equal, [A, B]) }
fn Greater(A, B) { return Less(B, A) }
fn GreaterOrEqual(A, B) { return LessOrEqual(B, A) }
fn IsNaN(X) { return isnan(X) }

fn IsInf(X, detect_negative = 1, detect_positive = 1) {
  return ((X == -inf) & (detect_negative != 0)) | ((X == inf) & (detect_positive != 0))
}

fn Where(Condition, X, Y) {
  Condition, X, Y = _aligned([Condition, X, Y])
  return where(Condition, X, Y)
}

fn Not(X) { return ~X }
fn And(A, B) { return _joined(bitwise_and, [A, B]) }
fn Or(A, B) { return _joined(bitwise_or, [A, B]) }
fn Xor(A, B) { return _joined(bitwise_xor, [A, B]) }
fn BitwiseNot(X) { return ~X }
fn BitwiseAnd(A, B) { return And(A, B) }
fn BitwiseOr(A, B) { return Or(A, B) }
fn BitwiseXor(A, B) { return Xor(A, B) }

fn BitShift(X, Y, direction) {
  _one_of(direction, ["LEFT", "RIGHT"], "the direction")
  return _joined(left_shift if direction == "LEFT" else right_shift, [X, Y])
}

# ------------------------------------------------------------------------------------ Activations

fn Relu(X) { return relu(X) }
fn Sigmoid(X) { return sigmoid(X) }
fn Softplus(X) { return softplus(X) }
fn Softsign(X) { return X / (1 + abs(X)) }
fn Mish(X) { return mish(X) }
fn Gelu(X, approximate = "none") { return gelu(X, approximate) }
fn Swish(X, alpha = 1.0) { return X * sigmoid(X * alpha) }
fn LeakyRelu(X, alpha = 0.01) { return leaky_relu(X, alpha) }
fn PRelu(X, Slope) { return Where(X < 0, Mul(X, Slope), X) }
fn ThresholdedRelu(X, alpha = 1.0) { return where(X > alpha, X, 0) }
fn Elu(X, alpha = 1.0) { return elu(X, alpha) }
fn Celu(X, alpha = 1.0) { return where(X > 0, X, alpha * expm1(_between(X, none, 0) / alpha)) }
fn Selu(X, alpha = 1.67326319217681884765625, gamma = 1.05070102214813232421875) { return gamma * elu(X, alpha) }
fn HardSigmoid(X, alpha = 0.2, beta = 0.5) { return _between(X * alpha + beta, 0, 1) }
fn HardSwish(X) { return X * HardSigmoid(X, 1 / 6) }
fn Shrink(X, bias = 0.0, lambd = 0.5) { return _as(where(X < -lambd, X + bias, where(X > lambd, X - bias, 0)), X) }

# ----------------------------------------------------------------------------------- Random draws

# Draws come from the run's stream, and so follow its seed and not the node's.
fn _drawn_type(code, like) { return like.dtype if code == none else _type(code) }
# The library's draws lie in (0, 1], and ONNX's in [0, 1).
fn _unit_draw(shape) { return minimum(rand(shape), 1 - 2.0 ** -24) }

fn RandomNormal(shape, dtype = 1, mean = 0.0, scale = 1.0, seed = none) { return normal(shape, mean, scale, _type(dtype)) }
fn RandomUniform(shape, dtype = 1, low = 0.0, high = 1.0, seed = none) { return tensor(_unit_draw(shape) * (high - low) + low, _type(dtype)) }
fn RandomNormalLike(X, dtype = none, mean = 0.0, scale = 1.0, seed = none) { return normal(X.shape, mean, scale, _drawn_type(dtype, X)) }

fn RandomUniformLike(X, dtype = none, low = 0.0, high = 1.0, seed = none) {
  return tensor(RandomUniform(X.shape, 1, low, high), _drawn_type(dtype, X))
}

fn Bernoulli(X, dtype = none, seed = none) { return tensor(_unit_draw(X.shape) < _wide(X), _drawn_type(dtype, X)) }

fn Multinomial(X, dtype = 6, sample_size = 1, seed = none) {
  return tensor(sample(broadcast_to(X[:, none], [len(X), sample_size, X.shape[1]])), _type(dtype))
}

fn Dropout(X, ratio = 0.5) { return X, ones_like(X) }
fn Dropout_10(X, ratio = 0.5) { return X, full(X.shape, true) }

fn Dropout_12(X, Ratio = none, Training = none, seed = none) {
  if Training == none or _settled(Training) == [false] { return Dropout_10(X) }
  ratio = where(_scalar(Training), _wide(_or(_scalar(Ratio), tensor(0.5))), 0)
  kept = _unit_draw(X.shape) >= ratio
  return _as(where(kept, X / (1 - ratio), 0), X), kept
}
