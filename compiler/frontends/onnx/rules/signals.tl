# Fourier transforms and their windows.

fn _cosine_window(weights) {
  return fn(Length, output_datatype = 1, periodic = 1) {
    size = _size(Length)
    angles = _numbers(size, dtype = f64) * (2 * pi) / (size if periodic != 0 else size - 1)
    return tensor(weights[0] - weights[1] * cos(angles) + weights[2] * cos(2 * angles), _type(output_datatype))
  }
}

HannWindow = _cosine_window([0.5, 0.5, 0])
HammingWindow = _cosine_window([25 / 46, 21 / 46, 0])
BlackmanWindow = _cosine_window([0.42, 0.5, 0.08])

# x is [..., samples, 1 or 2], real or complex. This gives the first `count` of `length` frequencies.
fn _transformed(x, length, count, inverse) {
  assert x.shape[-1] in [1, 2], "the last axis of " + x + " must hold a real or a complex number"
  is_real, x = x.shape[-1] == 1, _wide(_part(x, -2, 0, _lesser(x.shape[-2], length)))
  y = _part(_fft(pad(x, [(0, 0)] * (x.ndim - 2) + [(0, length - x.shape[-2]), (0, 2 - x.shape[-1])]), inverse), -2, 0, count)
  # A real signal's lowest and middle frequencies are real. Rounding there would turn their phase from pi to -pi.
  return where((2 * _numbers(count)[:, none] % length == 0) & (_numbers(2) == 1), 0, y) if is_real else y
}

fn DFT(X, Length = none, axis = 1, inverse = 0, onesided = 0) {
  assert _axis(axis, X.ndim) != X.ndim - 1, "the axis cannot be the last"
  x = moveaxis(X, axis, -2)
  to_real = inverse != 0 and onesided != 0
  length = _size(Length) if Length != none else 2 * (x.shape[-2] - 1) if to_real else x.shape[-2]
  _require(length - 1, "the length must be at least 1")
  if to_real {
    # Each frequency between the lowest and the highest also stands for its mirror image.
    x = _part(x, -2, 0, _lesser(x.shape[-2], length // 2 + 1))
    numbers = _numbers(x.shape[-2])[:, none]
    x = where((numbers == 0) | (2 * numbers == length), x, 2 * _wide(x))
  }
  y = _transformed(x, length, length // 2 + 1 if onesided != 0 and not to_real else length, inverse != 0)
  if inverse != 0 { y /= length }
  return moveaxis(_as(y[..., :1] if to_real else y, X), -2, axis)
}

fn DFT_20(X, Length = none, Axis = none, inverse = 0, onesided = 0) { return DFT(X, Length, -2 if Axis == none else _number(Axis), inverse, onesided) }

fn STFT(X, Step, Window = none, Length = none, onesided = 1) {
  X = X[..., none] if X.ndim == 2 else X
  length = _size(Length) if Length != none else len(Window) if Window != none else X.shape[1]
  step = _elements(Step)[0]
  if is_tensor(step) or not _is_fixed(step) {
    count = _size(i64(X.shape[1] - length) // i64(step) + 1)
    frames = index_select(X, 1, _numbers(count)[:, none] * i64(step) + _numbers(length))
  } else {
    frames = _window(X, 1, length, step, 1).mT
  }
  if Window != none { frames = _wide(frames) * _fit(Window, [length])[:, none] }
  return _as(_transformed(frames, length, length // 2 + 1 if onesided != 0 else length, false), X)
}

fn MelWeightMatrix(Bins, Length, Rate, Low, High, output_datatype = 1) {
  bins, length = _size(Bins), _size(Length)
  _require(minimum(bins, length), "the sizes must not be negative")
  low, high = [log1p(f64(_scalar(hertz)) / 700) for hertz in [Low, High]]
  edges = floor((length + 1) * 700 * expm1(low + _numbers(bins + 2, dtype = f64) * (high - low) / (bins + 2)) / f64(_scalar(Rate)))
  left, centre, right, row = edges[:-2], edges[1:-1], edges[2:], _numbers(length // 2 + 1, dtype = f64)[:, none]
  slopes = where(row < centre, (row - left) / (centre - left), (right - row) / (right - centre))
  return tensor(where(row == centre, 1, where((row > left) & (row < right), slopes, 0)), _type(output_datatype))
}
