// Moves xtensor arrays and expressions to and from an engine's tensors.
#pragma once

#if __has_include(<xtensor/containers/xarray.hpp>)
#include <xtensor/containers/xarray.hpp>
#else
#include <xtensor/xarray.hpp>
#endif

#include "tape/tape.hpp"

namespace tape {
inline namespace v1 {

template <typename Derived>
void set_array(Engine& engine, const std::string& name, const xt::xexpression<Derived>& expression) {
  const xt::xarray<typename Derived::value_type, xt::layout_type::row_major> array = expression;
  engine.set(name, Shape(array.shape().begin(), array.shape().end()), std::span(array.data(), array.size()));
}

template <typename T>
xt::xarray<T, xt::layout_type::row_major> get_array(const Engine& engine, const std::string& name) {
  const Shape shape = engine.describe(name).shape;
  auto array = xt::xarray<T, xt::layout_type::row_major>::from_shape(
      std::vector<std::size_t>(shape.begin(), shape.end()));
  engine.read(name, std::span(array.data(), array.size()));
  return array;
}

}  // namespace v1
}  // namespace tape
