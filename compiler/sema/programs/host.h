#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/sema/context.h"
#include "runtime/module/program.h"

/// A program's constraints and scalars are checked as a kernel's are, into IR that is then read back as formulas. Its
/// tensors never become values: they are only viewed and passed on.
namespace tkw::sema {

class Callees;

/// A view of one of a program's tensors.
struct TensorRef {
  struct Axis {
    DimId dim;  ///< None if it was joined.
    Formula extent;
    bool is_tile = false;  ///< It has only the positions that the enclosing loop over `dim` has in hand.
  };

  program::View view;
  Element element = Element::F32;
  std::vector<Axis> axes;
  /// Over the turns of the loops in `cut_by`, it reaches every element of its tensor.
  bool is_whole = true;
  DimSet cut_by;
};

/// What the statements so far may have done to a tensor.
struct TensorState {
  enum class Contents : uint8_t {
    Unwritten,
    Overwritten,  ///< The first write reaches every element, whatever the extents.
    Other,
  };

  Access access = Access::InOut;
  Contents contents = Contents::Other;
  DimSet loops;       ///< Those round its declaration.
  DimSet unfinished;  ///< If it is `Overwritten`, that holds only once these loops have ended.
  bool is_read_in_loop = false;
};

/// The state of checking one program.
struct Host {
  Context& context;
  Callees& callees;
  program::Definition& definition;
  program::Block* block = &definition.body;
  std::vector<TensorState> tensors;  ///< By `View::tensor`.
  std::vector<Formula> known;        ///< The assumptions, and the conditions of the enclosing branches.
  int branches = 0;
  bool has_written_parameter = false;
};

}  // namespace tkw::sema
