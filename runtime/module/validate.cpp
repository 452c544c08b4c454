#include "runtime/module/validate.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/module/error.h"

namespace tkw {
namespace {

using Kind = Formula::Kind;

const Parameter& parameter_at(const Signature& signature, int index, bool is_tensor) {
  require_intact(index < std::ssize(signature.parameters), "a parameter does not exist");
  require_intact(signature.parameters[index].is_tensor == is_tensor, "a tensor and a scalar are confused");
  return signature.parameters[index];
}

void validate_dim(const Signature& signature, int dim) {
  require_intact(dim < std::ssize(signature.dims), "a dimension does not exist");
}

void validate_axis(const Signature& signature, int parameter, int axis) {
  require_intact(axis < std::ssize(parameter_at(signature, parameter, true).dims), "an axis does not exist");
}

size_t arity_of(Kind kind) {
  if (kind <= Kind::Symbol) return 0;
  if (kind <= Kind::ToInteger) return 1;
  return kind == Kind::Select ? 3 : 2;
}

void validate_formula(const Signature& signature, const Formula& formula) {
  require_intact(formula.operands.size() == arity_of(formula.kind), "a formula has the wrong number of operands");
  require_intact(formula.kind != Kind::Symbol, "a formula has an unbound symbol");
  if (formula.kind == Kind::Extent) validate_dim(signature, formula.index);
  if (formula.kind == Kind::Scalar) parameter_at(signature, formula.index, false);
  if (formula.kind == Kind::Address) parameter_at(signature, formula.index, true);
  if (formula.kind == Kind::Stride) validate_axis(signature, formula.index, formula.axis);
  for (const Formula& operand : formula.operands) validate_formula(signature, operand);
}

void validate_signature(const Signature& signature) {
  for (const Parameter& parameter : signature.parameters) {
    require_intact(parameter.dims.size() <= kMaxRank, "a tensor has too many dimensions");
    for (const int dim : parameter.dims) validate_dim(signature, dim);
  }
  for (const Dimension& dim : signature.dims) {
    if (dim.extent) validate_formula(signature, *dim.extent);
  }
  for (const Formula& assumption : signature.assumptions) validate_formula(signature, assumption);
}

void validate_tensor_map(const Signature& signature, const TensorMapSpec& map) {
  require_intact(!map.axes.empty() && map.axes.size() <= 5 && map.box.size() == map.axes.size(),
                 "a tensor map has an impossible rank");
  for (const int axis : map.axes) validate_axis(signature, map.parameter, axis);
  require_intact(std::ranges::all_of(map.box, [](int side) { return side >= 1 && side <= 256; }),
                 "a tensor map has an impossible box");
  require_intact(map.steps.empty() || (map.steps.size() == map.box.size() && map.steps[0] == 1 &&
                                       std::ranges::all_of(map.steps, [](int step) { return step >= 1 && step <= 8; })),
                 "a tensor map has impossible steps");
  const int swizzle = map.swizzle_bytes;
  require_intact(swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128, "a swizzle is unknown");
}

void validate_variant(const Signature& signature, const Variant& variant) {
  require_intact(variant.threads >= 1 && variant.threads <= 1024, "a block has an impossible size");
  validate_formula(signature, variant.cluster_size);
  validate_formula(signature, variant.clusters);
  for (const Formula& condition : variant.conditions) validate_formula(signature, condition);
  for (const EntryArgument& argument : variant.arguments) {
    if (const auto* pointer = std::get_if<PointerArgument>(&argument)) {
      parameter_at(signature, pointer->parameter, true);
    } else if (const auto* scalar = std::get_if<ScalarArgument>(&argument)) {
      parameter_at(signature, scalar->parameter, false);
    } else if (const auto* computed = std::get_if<FormulaArgument>(&argument)) {
      validate_formula(signature, computed->formula);
    } else {
      validate_tensor_map(signature, std::get<TensorMapSpec>(argument));
    }
  }
}

}  // namespace

void require_intact(bool holds, std::string_view damage) {
  if (!holds) throw Error(fmt::format("the module is damaged: {}", damage));
}

void validate(const Manifest& manifest) {
  for (const KernelManifest& kernel : manifest.kernels) {
    validate_signature(kernel.signature);
    require_intact(!kernel.variants.empty(), "a kernel has no variant");
    for (const Variant& variant : kernel.variants) validate_variant(kernel.signature, variant);
  }
}

}  // namespace tkw
