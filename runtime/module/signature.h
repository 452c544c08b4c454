#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/module/element.h"
#include "runtime/module/formula.h"

namespace tkw {

enum class Access : uint8_t { In, Out, InOut };

struct Parameter {
  std::string name;
  Element element = Element::F32;
  bool is_tensor = true;
  Access access = Access::In;
  std::vector<int> dims;        ///< Of a tensor, outermost first, as indices into `Signature::dims`.
  bool subscripted = false;     ///< The body subscripts it somewhere, so it may share no element with a written tensor.
  std::optional<Number> value;  ///< The default of a scalar.
  bool overwritten = false;     ///< Every launch is known to write every element.
  bool optional = false;        ///< A launch may leave this tensor out, and then runs another form: see forms.h.
  bool is_list = false;         ///< A call passes any number of such tensors: see launch/lists.h.
};

struct Dimension {
  std::string name;
  /// Defines the extent (a negative one is 0), or checks it if a parameter has this dimension too.
  std::optional<Formula> extent;
};

/// What a caller must supply and what must hold of it. It does not depend on how the kernel was compiled.
struct Signature {
  std::string name;
  std::vector<Parameter> parameters;
  std::vector<Dimension> dims;
  std::vector<Formula> assumptions;

  bool has_lists() const { return std::ranges::any_of(parameters, &Parameter::is_list); }
};

}  // namespace tkw
