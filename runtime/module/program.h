#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "runtime/module/signature.h"

/// A program as the host runs it: calls of kernels on views of tensors, under loops and conditions. Its formulas are in
/// terms of its own signature, and of the positions of its loops.
namespace tkw::program {

/// Gives a view new axes. A position along each old axis is `start` plus multiples of the positions along the new ones.
/// That selects, slices, reorders and repeats.
struct Reindex {
  struct Term {
    int axis = 0;  ///< A new one.
    Formula step;
  };
  struct Source {
    std::string name;  ///< Of the old axis, for messages.
    Formula start;
    std::vector<Term> terms;
  };

  std::vector<Formula> extents;
  std::vector<Source> sources;  ///< One for each old axis.
};

/// Makes several axes of one.
struct Split {
  int axis = 0;
  std::vector<Formula> extents;
};

/// Makes one axis of `count` that are neighbours.
struct Join {
  int axis = 0;
  int count = 0;
};

using ViewStep = std::variant<Reindex, Split, Join>;

struct View {
  int tensor = 0;  ///< The parameters are numbered first, and then the temps.
  std::vector<ViewStep> steps;
};

/// Nothing stands for a scalar's default.
using Operand = std::variant<std::monostate, Formula, View>;

struct Call {
  enum class Kind : uint8_t {
    Kernel,
    Program,
    /// Of a kernel that zeroes a new temp. It is left out if every element that is read has surely been written.
    Clear,
  };

  Kind kind = Kind::Kernel;
  int callee = 0;     ///< A `KernelManifest::stage`, or an index among the programs.
  std::string place;  ///< As in "mlp.tkw:4".
  std::vector<Operand> operands;
};

/// Gives a temp memory of its own, until it is next declared.
struct Declare {
  int temp = 0;
  std::vector<Formula> extents;
};

struct Statement;
using Block = std::vector<Statement>;

struct Loop {
  int dim = 0;
  int64_t step = 1;
  bool reversed = false;
  Block body;
};

struct Branch {
  Formula condition;
  Block then;
  Block otherwise;
};

struct Statement {
  std::variant<Call, Declare, Loop, Branch> node;
};

struct Temp {
  std::string name;
  Element element = Element::F32;
  bool is_dense = false;  ///< If not, its rows may be padded so that they are aligned.
};

enum class Joining : uint8_t { WhereItPays, WhereItCan, Never };

struct Definition {
  Signature signature;
  bool is_exported = false;  ///< If not, only other programs call it.
  std::vector<Temp> temps;
  Block body;
  Joining joining = Joining::WhereItPays;
  bool overlaps = true;  ///< Whether stages may run side by side, and fetch each other's inputs.

  const std::string& tensor_name(int tensor) const {
    const auto parameters = static_cast<int>(signature.parameters.size());
    return tensor < parameters ? signature.parameters[tensor].name : temps[tensor - parameters].name;
  }
};

/// Programs, each of which calls only those before it.
using Definitions = std::vector<std::shared_ptr<const Definition>>;

/// Calls `visit(const Call&)` on every call in and under `block`.
template <typename Visit>
void walk_calls(const Block& block, const Visit& visit) {
  for (const Statement& statement : block) {
    if (const auto* call = std::get_if<Call>(&statement.node)) visit(*call);
    if (const auto* loop = std::get_if<Loop>(&statement.node)) walk_calls(loop->body, visit);
    if (const auto* branch = std::get_if<Branch>(&statement.node)) {
      walk_calls(branch->then, visit);
      walk_calls(branch->otherwise, visit);
    }
  }
}

}  // namespace tkw::program
