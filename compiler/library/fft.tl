# Discrete Fourier transforms of any length. A complex tensor has a last axis of 2: the real part, and then the imaginary one.

# ------------------------------------------------------------------------------- Fourier transforms

# The transform of [..., length, 2], once it is cut or padded to `count` elements.
fn _transformed(x, count, norm, inverse) {
  _one_of(norm, ["backward", "ortho", "forward"], "the norm")
  assert count > 0, "a transform needs a length of 1 or more, not " + count
  y = _fft(_with_length(x, count), inverse)
  return y / sqrt(count) if norm == "ortho" else y / count if (norm == "backward") == inverse else y
}

fn _with_length(x, count) { return x if count == x.shape[-2] else _cropped(x, -2, 0, count) }

# The axis moves to its place beside the two parts.
fn _complex_rows(x, axis) {
  assert is_tensor(x) and x.ndim >= 2 and x.shape[-1] == 2, "expected complex numbers, along a last axis of 2, found " + x
  return moveaxis(_wide(_float(x)), _axis(axis, x.ndim - 1), -2)
}

fn _complex_transform(x, n, axis, norm, inverse) {
  rows = _complex_rows(x, axis)
  y = _transformed(rows, rows.shape[-2] if n == none else n, norm, inverse)
  return _rounded_like(moveaxis(y, -2, _axis(axis, x.ndim - 1)), x)
}

## The transform of a complex tensor, of any length. Its last axis holds the real and the imaginary part, and `axis` counts
## without that one. The input is first cut, or padded with zeros, to `n` elements. `norm` says which direction is divided by `n`:
## `"backward"` or `"forward"`, or `"ortho"` to divide both by its square root.
fn fft(x, n = none, axis = -1, norm = "backward") { return _complex_transform(x, n, axis, norm, false) }

## The inverse of `fft`.
fn ifft(x, n = none, axis = -1, norm = "backward") { return _complex_transform(x, n, axis, norm, true) }

## The first `n // 2 + 1` frequencies of a real tensor, with a new last axis for their two parts.
fn rfft(x, n = none, axis = -1, norm = "backward") {
  rows = _padded(moveaxis(_wide(_float(x)), axis, -1)[..., none], -1, 0, 1)
  count = rows.shape[-2] if n == none else n
  y = _strided(_transformed(rows, count, norm, false), -2, 0, count // 2 + 1, 1)
  return _rounded_like(moveaxis(y, -2, _axis(axis, x.ndim)), x)
}

## The inverse of `rfft`, which gives `n` real numbers. By default `n` is even, so give it for a signal of odd length.
fn irfft(x, n = none, axis = -1, norm = "backward") {
  rows = _complex_rows(x, axis)
  count = 2 * (rows.shape[-2] - 1) if n == none else n
  assert count > 0, "a transform needs a length of 1 or more, not " + count
  rows, places = _with_length(rows, count // 2 + 1), _numbers(count // 2 + 1)[:, none]
  # Each frequency between the lowest and the highest also stands for its mirror image.
  y = _transformed(where((places == 0) | (2 * places == count), rows, 2 * rows), count, norm, true)[..., 0]
  return _rounded_like(moveaxis(y, -1, _axis(axis, x.ndim - 1)), x)
}
