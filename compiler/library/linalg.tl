# Dense linear algebra. Each function works on the last two axes, and the others are a batch. An algorithm takes one step for
# each column, and each step works on whole matrices. Gradients come from formulas, so they keep no step's matrices.

# ----------------------------------------------------------------------------------- Linear algebra

fn _matrices(a) {
  assert is_tensor(a) and a.ndim >= 2, "expected matrices, found " + a
  return _wide(_float(a))
}

fn _square(a) {
  assert is_tensor(a) and a.ndim >= 2 and a.shape[-1] == a.shape[-2], "expected square matrices, found " + a
  return _matrices(a)
}

fn _row_numbers(a) { return _numbers(a.shape[-2])[:, none] }
fn _diagonals(a) { return diagonal(a, 0, -2, -1) }
fn _identity(a, columns) { return broadcast_to(tensor(_row_numbers(a) == _numbers(columns), a.dtype), a.shape[:-1] + [columns]) }

# Gaussian elimination with partial pivoting, on [A | B]. It gives U, what became of B, and the sign of the permutation.
fn _eliminated(a, b = none) {
  size, rows = a.shape[-1], _row_numbers(a)
  fn step(carry, k) {
    whole, parity = carry
    best = argmax(where(rows >= k, abs(narrow(whole, -1, k, 1)), -1), -2, true)
    top = _gather(whole, -2, best)
    others, pivot = where(rows == best, narrow(whole, -2, k, 1), whole), narrow(top, -1, k, 1)
    below = others - narrow(others, -1, k, 1) / where(pivot == 0, 1, pivot) * top
    return (where(rows < k, whole, where(rows == k, top, below)), where(best[..., 0, 0] == k, parity, -parity)), []
  }
  whole, parity = _sweep(step, (a if b == none else concat([a, b], -1), ones(a.shape[:-2], dtype = a.dtype)), size)[0]
  return triu(_strided(whole, -1, 0, size, 1)), _strided(whole, -1, size, whole.shape[-1] - size, 1), parity
}

fn _substituted(a, b, upper) {
  rows = _row_numbers(a)
  fn step(x, k) {
    column = narrow(a, -1, k, 1)
    row = narrow(x, -2, k, 1) / narrow(column, -2, k, 1)
    return where(rows == k, row, where(rows < k if upper else rows > k, x - column * row, x)), []
  }
  return _sweep(step, b, a.shape[-1], upper)[0]
}

fn _solved(a, b) {
  upper, rest, parity = _eliminated(a, b)
  return _substituted(upper, _asserted(rest, all(_diagonals(upper) != 0, -1)[..., none, none], "the matrix is not singular"), true)
}

# Calls solver(a, b) with one type and one batch for both, and with a matrix for a vector b.
fn _solving(solver, a, b) {
  columns = b[:, none] if b.ndim == 1 else b
  left, right = _square(a), _matrices(columns)
  assert right.shape[-2] == left.shape[-1], "the matrices " + a + " do not suit the right side " + b
  batch = sum(left, [-2, -1]) + sum(right, [-2, -1])
  left, right = [broadcast_to(tensor(each, batch.dtype), batch.shape + each.shape[-2:]) for each in [left, right]]
  x = solver(left, right)
  return _rounded_like(x[..., 0] if b.ndim == 1 else x, sum(a) + sum(b))
}

## The `x` for which `a @ x` equals `b`, by elimination with partial pivoting. `b` is a vector, or matrices whose batch broadcasts
## with that of `a`. A singular matrix is an error.
fn solve(a, b) {
  fn backward(g, x, a, b) {
    of_b = _solved(a.mT, g)
    return -(of_b @ x.mT), of_b
  }
  return _solving(fn(a, b) { return custom_gradient(_solved, backward, a, b) }, a, b)
}

## `solve` for a triangular `a`, whose other half is not read.
fn solve_triangular(a, b, upper) {
  fn forward(a, b) { return _substituted(a, b, upper) }
  fn backward(g, x, a, b) {
    of_b = _substituted(a.mT, g, not upper)
    return -(of_b @ x.mT), of_b
  }
  return _solving(fn(a, b) { return custom_gradient(forward, backward, triu(a) if upper else tril(a), b) }, a, b)
}

fn _inverse(a) { return _solved(a, _identity(a, a.shape[-1])) }

## The inverse of each matrix. A singular matrix is an error.
fn inv(a) { return _rounded_like(custom_gradient(_inverse, fn(g, y, a) { return -(y.mT @ g @ y.mT) }, _square(a)), a) }

# det(A) * inv(A), which has a limit at a singular matrix. A pivot the size of a rounding error stands in for one of 0.
fn _adjugate(a) {
  upper, rest, parity = _eliminated(a, _identity(a, a.shape[-1]))
  scale = detach(amax(abs(a), [-2, -1], true))
  tiny = where(scale == 0, 1, scale) * 2.0 ** (-53 if a.dtype == f64 else -24)
  upper += where(upper == 0, _identity(a, a.shape[-1]) * tiny, 0)
  whole = (parity * prod(_diagonals(upper), -1))[..., none, none]
  return where(whole == 0, 0, whole * _substituted(upper, rest, true))
}

## The determinant of each matrix.
fn det(a) {
  fn forward(a) {
    upper, rest, parity = _eliminated(a)
    return parity * prod(_diagonals(upper), -1)
  }
  return _rounded_like(custom_gradient(forward, fn(g, y, a) { return g[..., none, none] * _adjugate(a).mT }, _square(a)), a)
}

## Gives `(sign, log(abs(det(a))))`, which does not overflow as the determinant of a large matrix does.
fn slogdet(a) {
  wide = _square(a)
  upper, rest, parity = _eliminated(wide)
  size = custom_gradient(fn(a) { return sum(log(abs(_diagonals(upper))), -1) }, fn(g, y, a) { return g[..., none, none] * _inverse(a).mT }, wide)
  return _rounded_like(detach(parity * prod(sign(_diagonals(upper)), -1)), a), _rounded_like(size, a)
}

fn _factor(a) {
  rows, columns = _row_numbers(a), _numbers(a.shape[-1])
  fn step(rest, k) {
    column = narrow(rest, -1, k, 1)
    pivot = narrow(column, -2, k, 1)
    column = where(rows >= k, column, 0) / sqrt(pivot)
    return where(columns == k, column, where(columns > k, rest - column * column.mT, rest)), pivot <= 0
  }
  lower, failed = _sweep(step, tril(a), a.shape[-1])
  return _asserted(tril(lower), ~any(failed, 0), "the matrix is positive definite")
}

## The lower triangular `L` for which `L @ L.mT` equals `a`, or its transpose if `upper`. Only that half of `a` is read. A matrix
## that is not positive definite is an error. As in PyTorch, the gradient is symmetric.
fn cholesky(a, upper = false) {
  fn backward(g, lower, a) {
    inner = tril(lower.mT @ g)
    inner = (inner + tril(inner, -1).mT) / 2
    return _substituted(lower.mT, _substituted(lower.mT, inner, true).mT, true)
  }
  symmetric = custom_gradient(fn(a) { return a[...] }, fn(g, y, a) { return (g + g.mT) / 2 }, _square(a).mT if upper else _square(a))
  lower = custom_gradient(_factor, backward, symmetric)
  return _rounded_like(lower.mT if upper else lower, a)
}

# Householder's reflections, with LAPACK's signs, for matrices that are at least as tall as wide. It gives `count` columns of Q.
fn _reflected(a, count) {
  rows = _row_numbers(a)
  fn reflect(x, reflection) { return x - reflection[0] * (reflection[1] * sum(reflection[0] * x, -2, true)) }
  fn step(rest, k) {
    column = where(rows >= k, narrow(rest, -1, k, 1), 0)
    # Scaling keeps the squares from overflowing.
    scale = detach(amax(abs(column), -2, true))
    column /= where(scale == 0, 1, scale)
    top, below = narrow(column, -2, k, 1), sum(square(where(rows > k, column, 0)), -2, true)
    idle = below == 0
    length = sqrt(where(idle, 1, square(top) + below))
    image = where(top < 0, length, -length)
    reflection = (where(rows == k, 1, column / (top - image)), where(idle, 0, (image - top) / image))
    return reflect(rest, reflection), reflection
  }
  upper, reflections = _sweep(step, a, a.shape[-1])
  fn undo(q, k) { return reflect(q, [index_select(each, 0, k) for each in reflections]), [] }
  return _sweep(undo, _identity(a, count), a.shape[-1], true)[0], triu(_strided(upper, -2, 0, count, 1))
}

fn _tall_qr(a) {
  height, width = a.shape[-2:]
  fn parts(both) { return _strided(both, -2, 0, height, 1), triu(_strided(both, -2, height, width, 1)) }
  fn backward(g, both, a) {
    (q, r), (of_q, of_r) = parts(both), parts(g)
    inner = tril(r @ of_r.mT - of_q.mT @ q)
    return _substituted(r, (of_q + q @ (inner + tril(inner, -1).mT)).mT, true).mT
  }
  return parts(custom_gradient(fn(a) { return concat(_reflected(a, width), -2) }, backward, a))
}

## Gives `(q, r)`, where `q` has orthonormal columns, `r` is upper triangular, and `q @ r` equals `a`. The mode is `"reduced"`, or
## `"complete"` for a square `q`. Signs are those of NumPy and PyTorch. If a size is symbolic, `a` must be at least as tall as wide.
fn qr(a, mode = "reduced") {
  _one_of(mode, ["reduced", "complete"], "the mode")
  wide = _matrices(a)
  height, width = a.shape[-2:]
  if not is_tensor(height < width) and height < width {
    q, r = _tall_qr(wide[..., :height])
    r = concat([r, q.mT @ wide[..., height:]], -1)
  } else {
    assert height >= width, "the matrices " + a + " must be at least as tall as wide"
    q, r = _tall_qr(wide) if mode == "reduced" or height == width else _reflected(wide, height)
  }
  return _rounded_like(q, a), _rounded_like(r, a)
}
