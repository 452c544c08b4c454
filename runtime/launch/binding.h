#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "runtime/launch/tensor_view.h"
#include "runtime/module/error.h"
#include "runtime/module/manifest.h"

namespace tkw {

/// Every extent is below this.
inline constexpr int64_t kExtentLimit = int64_t{1} << 48;

/// A fault in the arguments of a call, found before anything is launched.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// What a caller passes for one parameter. Nothing stands for a scalar's default.
using Argument = std::variant<std::monostate, Number, TensorView>;

/// The arguments of one launch, known to satisfy a signature.
struct Binding {
  std::vector<int64_t> extents;  ///< Of each dimension; for a ragged one, its limit.
  /// For each parameter. A scalar holds a value of its type exactly: a real if that is a float, else an integer. A
  /// tensor has its parameter's type and normalised strides.
  std::vector<Argument> arguments;
  int item = 0;  ///< If the kernel has lists: the place in them of the tensors that it has.

  const TensorView& tensor(int parameter) const { return std::get<TensorView>(arguments[parameter]); }
  const Number& scalar(int parameter) const { return std::get<Number>(arguments[parameter]); }

  /// `formula` has no `tune` symbol.
  Number evaluate(const Formula& formula) const;
  int64_t evaluate_integer(const Formula& formula) const;
};

/// Checks one argument for each parameter: types, ranks, alignment, extents, assumptions and overlaps. Throws an
/// `ArgumentError` that names the argument and the cause.
Binding bind_arguments(const Signature& signature, std::span<const Argument> arguments);

/// The extents that follow from the arguments present and from `sizes`, which is empty or has a place for each
/// dimension. It lets a caller allocate the tensors that are missing. Throws `Error` if they disagree.
std::vector<std::optional<int64_t>> infer_extents(const Signature& signature, std::span<const Argument> arguments,
                                                  std::span<const std::optional<int64_t>> sizes = {});

/// The shape of the view to pass for a tensor parameter. Throws `Error` if it needs an extent that is unknown.
std::vector<int64_t> shape_of(const Signature& signature, int parameter,
                              std::span<const std::optional<int64_t>> extents);

/// The bits of a bound scalar, zero-extended.
uint64_t scalar_bits(Element element, const Number& value);

}  // namespace tkw
