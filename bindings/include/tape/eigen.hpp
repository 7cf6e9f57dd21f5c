// Moves Eigen matrices, in either storage order, to and from an engine's tensors.
#pragma once

#include <Eigen/Core>

#include "tape/tape.hpp"

namespace tape {
inline namespace v1 {

template <typename T>
using RowMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// A vector type gives a tensor of rank 1.
template <typename Derived>
void set_matrix(Engine& engine, const std::string& name, const Eigen::DenseBase<Derived>& matrix) {
  const RowMatrix<typename Derived::Scalar> rows = matrix;
  engine.set(name, Derived::IsVectorAtCompileTime ? Shape{rows.size()} : Shape{rows.rows(), rows.cols()},
             std::span(rows.data(), rows.size()));
}

/// A tensor of rank 0 or 1 gives one column.
template <typename T>
RowMatrix<T> get_matrix(const Engine& engine, const std::string& name) {
  Shape shape = engine.describe(name).shape;
  if (shape.size() > 2) {
    throw Error(TAPE_BAD_INPUT, "the tensor '" + name + "' has more than two axes");
  }
  shape.resize(2, 1);
  RowMatrix<T> matrix(shape[0], shape[1]);
  engine.read(name, std::span(matrix.data(), matrix.size()));
  return matrix;
}

}  // namespace v1
}  // namespace tape
