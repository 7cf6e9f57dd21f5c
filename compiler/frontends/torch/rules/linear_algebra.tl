# Solving and factoring matrices.

fn aten_linalg_inv(A) { return linalg.inv(A) }
fn aten_linalg_det(A) { return linalg.det(A) }
fn aten_linalg_slogdet(A) { return linalg.slogdet(A) }
fn aten_linalg_cholesky(x, upper) { return linalg.cholesky(x, upper) }

fn aten_linalg_solve(A, B, left) {
  if not left { return linalg.solve(A.mT, B.mT).mT }
  return linalg.solve(A, B[..., none])[..., 0] if B.shape == A.shape[:-1] else linalg.solve(A, B)
}

fn aten_linalg_solve_triangular(x, B, upper, left, unitriangular) {
  if unitriangular { x = where(_numbers(x.shape[-1])[:, none] == _numbers(x.shape[-1]), 1, x) }
  return linalg.solve_triangular(x, B, upper) if left else linalg.solve_triangular(x.mT, B.mT, not upper).mT
}

fn aten_bilinear(input1, input2, weight, bias) {
  halves = reshape(linear(input2, flatten(weight, 0, 1)), input2.shape[:-1] + weight.shape[:2])
  y = sum(halves * input1[..., none, :], -1)
  return y if bias == none else y + bias
}
