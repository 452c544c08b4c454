#include "runtime/launch/binding.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/launch/describe.h"
#include "runtime/launch/overlap.h"
#include "runtime/module/error.h"

namespace tkw {
namespace {

using Kind = Formula::Kind;

// Extents that are not known, while a binding is being made.
constexpr int64_t kUnknown = -1;
constexpr int64_t kBeingDerived = -2;

bool is_packed_axis(const Parameter& parameter, int axis) {
  return bits_of(parameter.element) == 4 && axis + 1 == std::ssize(parameter.dims);
}

int64_t stored_extent(const Parameter& parameter, int axis, int64_t extent) {
  return is_packed_axis(parameter, axis) ? (extent + 1) / 2 : extent;
}

bool fits(Element element, int64_t value) {
  if (element == Element::Bool) return value == 0 || value == 1;
  const int bits = bits_of(element);
  if (bits == 64) return true;
  return is_unsigned(element) ? value >> bits == 0 : value >> (bits - 1) == value >> 63;
}

/// Takes the arguments one at a time, then finds the extents. Whatever is missing stays unknown.
class Binder {
 public:
  Binder(const Signature& signature, std::span<const Argument> arguments, std::span<const std::optional<int64_t>> sizes)
      : signature_(signature), sizes_(sizes) {
    if (arguments.size() != signature.parameters.size()) {
      throw ArgumentError(fmt::format("{} takes {} arguments, but was given {}", signature.name,
                                      signature.parameters.size(), arguments.size()));
    }
    binding_.arguments.assign(arguments.begin(), arguments.end());
    binding_.extents.assign(signature.dims.size(), kUnknown);
    for (size_t dim = 0; dim < sizes.size(); ++dim) binding_.extents[dim] = sizes[dim].value_or(kUnknown);
    for (int i = 0; i < std::ssize(arguments); ++i) parameter(i).is_tensor ? take_tensor(i) : take_scalar(i);
    for (int dim = 0; dim < std::ssize(signature.dims); ++dim) derive(dim);
    for (int i = 0; i < std::ssize(arguments); ++i) check_extents(i);
    for (int dim = 0; dim < std::ssize(signature.dims); ++dim) check_definition(dim);
  }

  Binding binding() && { return std::move(binding_); }

 private:
  const Parameter& parameter(int i) const { return signature_.parameters[i]; }
  const TensorView* view(int i) const { return std::get_if<TensorView>(&binding_.arguments[i]); }

  void take_scalar(int i) {
    Argument& argument = binding_.arguments[i];
    if (view(i) != nullptr) refuse_mismatch(signature_, i, "is a tensor");
    if (std::holds_alternative<std::monostate>(argument) && parameter(i).value) argument = *parameter(i).value;
    auto* number = std::get_if<Number>(&argument);
    if (number == nullptr) return;
    const Element element = parameter(i).element;
    if (is_float(element)) {
      *number = decode_float(element, encode_float(element, to_real(*number)));
      return;
    }
    if (const auto* real = std::get_if<double>(number);
        real && std::trunc(*real) == *real && std::abs(*real) < 0x1p63 && (*real >= 0 || !is_unsigned(element))) {
      *number = static_cast<int64_t>(*real);
    }
    const auto* integer = std::get_if<int64_t>(number);
    if (integer == nullptr || !fits(element, *integer)) refuse_mismatch(signature_, i, "is " + to_string(*number));
  }

  void take_tensor(int i) {
    if (std::holds_alternative<Number>(binding_.arguments[i])) refuse_mismatch(signature_, i, "is a scalar");
    auto* tensor = std::get_if<TensorView>(&binding_.arguments[i]);
    if (tensor == nullptr) return;
    const Parameter& declared = parameter(i);
    const bool signed_bytes = bits_of(declared.element) == 4 && tensor->element == Element::I8;
    if (storage_of(tensor->element) != storage_of(declared.element) && !signed_bytes) {
      refuse_mismatch(signature_, i, fmt::format("has type {}", name_of(tensor->element)));
    }
    tensor->element = declared.element;
    for (const int64_t extent : tensor->shape()) {
      if (extent < 0 || extent >= kExtentLimit) {
        refuse_argument(signature_, i, fmt::format("has an extent of {}, which is not in 0..2^48-1", extent));
      }
    }
    if (declared.is_list && declared.dims.size() == 1) {
      const std::optional<TensorView> flat = flattened(*tensor);
      if (!flat) refuse_mismatch(signature_, i, fmt::format("has {} axes and is not contiguous", tensor->rank));
      *tensor = *flat;
    }
    if (tensor->rank != std::ssize(declared.dims))
      refuse_mismatch(signature_, i, fmt::format("has rank {}", tensor->rank));
    for (int axis = 0; axis < tensor->rank; ++axis) {
      int64_t& known = binding_.extents[declared.dims[axis]];
      if (known == kUnknown && !is_packed_axis(declared, axis)) known = tensor->extents[axis];
    }
    normalise_strides(*tensor);
  }

  /// Whether every leaf has a value, deriving extents as needed.
  bool is_known(const Formula& formula) {
    if (formula.kind == Kind::Extent) return derive(formula.index);
    if (formula.kind != Kind::Constant && formula.is_leaf()) {
      return !std::holds_alternative<std::monostate>(binding_.arguments[formula.index]);
    }
    return std::ranges::all_of(formula.operands, [&](const Formula& operand) { return is_known(operand); });
  }

  std::optional<int64_t> defined_extent(int dim) {
    const std::optional<Formula>& definition = signature_.dims[dim].extent;
    if (!definition || !is_known(*definition)) return std::nullopt;
    return std::max<int64_t>(binding_.evaluate_integer(*definition), 0);
  }

  /// Twice the bytes of a 4-bit tensor, which is the last resort since the extent may also be one fewer.
  int64_t packed_extent(int dim) const {
    for (int i = 0; i < std::ssize(signature_.parameters); ++i) {
      const int last = view(i) != nullptr ? view(i)->rank - 1 : -1;
      if (last >= 0 && parameter(i).dims[last] == dim) return 2 * view(i)->extents[last];
    }
    return kUnknown;
  }

  bool derive(int dim) {
    int64_t& extent = binding_.extents[dim];
    if (extent == kUnknown) {
      extent = kBeingDerived;
      extent = defined_extent(dim).value_or(packed_extent(dim));
    }
    return extent >= 0;
  }

  /// Says where the extent of `dim` came from.
  std::string origin(int dim) const {
    if (!sizes_.empty() && sizes_[dim]) return "the size given is";
    for (int i = 0; i < std::ssize(signature_.parameters); ++i) {
      for (int axis = 0; view(i) != nullptr && axis < view(i)->rank; ++axis) {
        if (parameter(i).dims[axis] == dim && !is_packed_axis(parameter(i), axis)) {
          return fmt::format("'{}' has", parameter(i).name);
        }
      }
    }
    return "the other arguments give";
  }

  void check_extents(int i) const {
    for (int axis = 0; view(i) != nullptr && axis < view(i)->rank; ++axis) {
      const int dim = parameter(i).dims[axis];
      const int64_t actual = view(i)->extents[axis];
      if (actual == stored_extent(parameter(i), axis, binding_.extents[dim])) continue;
      const std::string& name = signature_.dims[dim].name;
      const std::string found = is_packed_axis(parameter(i), axis) ? fmt::format("{} bytes along {}", actual, name)
                                                                   : fmt::format("{} = {}", name, actual);
      refuse_argument(signature_, i,
                      fmt::format("has a mismatched extent: it has {}, but {} {} = {}", found, origin(dim), name,
                                  binding_.extents[dim]));
    }
  }

  void check_definition(int dim) {
    const Dimension& declared = signature_.dims[dim];
    const int64_t extent = binding_.extents[dim];
    if (extent >= kExtentLimit) {
      throw ArgumentError(
          fmt::format("{} of {} is {}, but an extent must be below 2^48", declared.name, signature_.name, extent));
    }
    if (defined_extent(dim).value_or(extent) == extent) return;
    throw ArgumentError(fmt::format("mismatched extent: {1} {2} = {3}, but {0} needs {2} = {4}", signature_.name,
                                    origin(dim), declared.name, extent,
                                    describe(signature_, *declared.extent, binding_)));
  }

  const Signature& signature_;
  std::span<const std::optional<int64_t>> sizes_;
  Binding binding_;
};

void check_memory(const Signature& signature, int i, const TensorView& tensor) {
  if (tensor.empty()) return;
  if (tensor.address == 0) refuse_argument(signature, i, "has a null address");
  if (const int size = storage_bytes(tensor.element); tensor.address % size != 0) {
    refuse_argument(signature, i,
                    fmt::format("is at {:#x}, which is not aligned to its {}-byte elements", tensor.address, size));
  }
  if (!byte_range(tensor)) refuse_argument(signature, i, "has strides that reach beyond any memory");
}

void check_assumption(const Signature& signature, const Formula& assumption, const Binding& binding) {
  if (assumption.kind == Kind::And) {
    for (const Formula& conjunct : assumption.operands) check_assumption(signature, conjunct, binding);
  } else if (!is_true(binding.evaluate(assumption))) {
    throw ArgumentError(
        fmt::format("the arguments of {} fail `assume` {}", signature.name, describe(signature, assumption, binding)));
  }
}

/// Whether each element of one is the element of the other that the same thread reads or writes.
bool is_in_place(const Signature& signature, const Binding& binding, int first, int second) {
  const Parameter& a = signature.parameters[first];
  const Parameter& b = signature.parameters[second];
  const TensorView& x = binding.tensor(first);
  const TensorView& y = binding.tensor(second);
  return !a.subscripted && !b.subscripted && a.dims == b.dims && bits_of(a.element) == bits_of(b.element) &&
         x.address == y.address && std::equal(x.strides.begin(), x.strides.begin() + x.rank, y.strides.begin());
}

void check_overlaps(const Signature& signature, const Binding& binding, int written) {
  const auto verb = [](Overlap found) { return found == Overlap::Yes ? "overlaps" : "may overlap"; };
  if (const Overlap found = self_overlap(binding.tensor(written)); found != Overlap::No) {
    refuse_argument(signature, written, fmt::format("is written, and {} itself", verb(found)));
  }
  for (int other = 0; other < std::ssize(signature.parameters); ++other) {
    if (other == written || !signature.parameters[other].is_tensor) continue;
    if (is_in_place(signature, binding, written, other)) continue;
    if (const Overlap found = overlap(binding.tensor(written), binding.tensor(other)); found != Overlap::No) {
      refuse_argument(
          signature, written,
          fmt::format("is written, and {} '{}': they may share memory only as the same view, with the same "
                      "dimensions and no subscript, and if a program reads one only before it writes the other",
                      verb(found), signature.parameters[other].name));
    }
  }
}

}  // namespace

Number Binding::evaluate(const Formula& formula) const {
  return tkw::evaluate(formula, [this](const Formula& leaf) -> Number {
    switch (leaf.kind) {
      case Kind::Extent: return extents[leaf.index];
      case Kind::Stride: return element_stride(tensor(leaf.index), leaf.axis);
      case Kind::Address: return static_cast<int64_t>(tensor(leaf.index).address);
      default: return scalar(leaf.index);
    }
  });
}

int64_t Binding::evaluate_integer(const Formula& formula) const {
  const Number value = evaluate(formula);
  if (!std::holds_alternative<int64_t>(value)) throw Error("the module is damaged: a size is not an integer");
  return std::get<int64_t>(value);
}

Binding bind_arguments(const Signature& signature, std::span<const Argument> arguments) {
  Binding binding = Binder(signature, arguments, {}).binding();
  for (int i = 0; i < std::ssize(arguments); ++i) {
    if (std::holds_alternative<std::monostate>(binding.arguments[i])) refuse_argument(signature, i, "is missing");
    if (signature.parameters[i].is_tensor) check_memory(signature, i, binding.tensor(i));
  }
  require_intact(std::ranges::count(binding.extents, kUnknown) == 0, "nothing defines one of its dimensions");
  for (const Formula& assumption : signature.assumptions) check_assumption(signature, assumption, binding);
  for (int i = 0; i < std::ssize(arguments); ++i) {
    if (signature.parameters[i].access != Access::In) check_overlaps(signature, binding, i);
  }
  return binding;
}

std::vector<std::optional<int64_t>> infer_extents(const Signature& signature, std::span<const Argument> arguments,
                                                  std::span<const std::optional<int64_t>> sizes) {
  const Binding binding = Binder(signature, arguments, sizes).binding();
  std::vector<std::optional<int64_t>> extents(binding.extents.size());
  for (size_t dim = 0; dim < extents.size(); ++dim) {
    if (binding.extents[dim] >= 0) extents[dim] = binding.extents[dim];
  }
  return extents;
}

std::vector<int64_t> shape_of(const Signature& signature, int parameter,
                              std::span<const std::optional<int64_t>> extents) {
  const Parameter& declared = signature.parameters[parameter];
  std::vector<int64_t> shape;
  for (int axis = 0; axis < std::ssize(declared.dims); ++axis) {
    const std::optional<int64_t>& extent = extents[declared.dims[axis]];
    if (!extent) {
      refuse_argument(
          signature, parameter,
          fmt::format("is missing, and nothing gives its extent {}", signature.dims[declared.dims[axis]].name));
    }
    shape.push_back(stored_extent(declared, axis, *extent));
  }
  return shape;
}

uint64_t scalar_bits(Element element, const Number& value) {
  if (is_float(element)) return encode_float(element, to_real(value));
  return static_cast<uint64_t>(std::get<int64_t>(value)) & (~uint64_t{0} >> (64 - bits_of(element)));
}

}  // namespace tkw
