#pragma once

#include <string>
#include <vector>

#include "compiler/derive/graph.h"
#include "compiler/ir/builder.h"
#include "runtime/launch/binding.h"

namespace tkw::derive {

/// A kernel that is made from another is named as that one, then this, then what it does.
inline constexpr char kHalfMark = '$';

/// A kernel that does a part of its source's work. It has all the dimensions of the source, and maybe more.
struct Half {
  Kernel kernel;
  /// For each parameter, its number among those of the source, which the temps between the two follow.
  std::vector<int> origins;
};

/// Drops the tensors that `kernel` does not use, and adds `role` to its name.
Half half_of(Kernel kernel, const std::string& role);

/// Its own arguments, from those of the source and the temps.
Binding binding_of(const Half& half, const Binding& both);

/// Those of an access to a temp at the positions in hand, or along `parts`, if that is given, at `part`.
std::vector<ValueId> temp_operands(ir::Builder& b, ir::ParamId temp, ValueId data, DimId parts = {}, ValueId part = {});

}  // namespace tkw::derive
