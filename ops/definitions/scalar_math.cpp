#include "ops/definitions/scalar_math.h"

#include <vector>

#include "ops/definitions/signatures.h"

namespace tape {
namespace {

template <typename Result, typename... Parameters>
Scalar call(Result (*function)(Parameters...), std::span<const Scalar> arguments, DType type) {
  return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    return Scalar::of(type, function(arguments[Index].template as<Parameters>()...));
  }
  (std::index_sequence_for<Parameters...>());
}

}  // namespace

Scalar apply_scalar(Opcode opcode, std::span<const Scalar> arguments) {
  std::array<DType, 3> types{};
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    types.at(index) = arguments[index].type;
  }
  const DType type = result_type(opcode, std::span(types).first(arguments.size()));
  const Scalar result = visit_dtype(arguments.back().type, [&](auto stored) {
    return scalar::visit_function<scalar::Computed<decltype(stored)>, Scalar>(
        opcode, [&](auto function) { return call(function.value, arguments, compute_type(type)); });
  });
  return {type, result.bits};
}

}  // namespace tape
