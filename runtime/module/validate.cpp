#include "runtime/module/validate.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "runtime/module/entry_layout.h"
#include "runtime/module/error.h"
#include "runtime/module/program.h"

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

/// `loops` has the dimensions that the enclosing loops of a program step through.
void validate_formula(const Signature& signature, const Formula& formula, const std::set<int>& loops = {}) {
  require_intact(formula.operands.size() == arity_of(formula.kind), "a formula has the wrong number of operands");
  require_intact(formula.kind != Kind::Symbol, "a formula has an unbound symbol");
  require_intact(formula.kind != Kind::Position || loops.contains(formula.index), "a position is outside its loop");
  if (formula.kind == Kind::Extent) validate_dim(signature, formula.index);
  if (formula.kind == Kind::Scalar) parameter_at(signature, formula.index, false);
  if (formula.kind == Kind::Address) parameter_at(signature, formula.index, true);
  if (formula.kind == Kind::Stride) validate_axis(signature, formula.index, formula.axis);
  for (const Formula& operand : formula.operands) validate_formula(signature, operand, loops);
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
    } else if (const auto* word = std::get_if<NeighbourhoodArgument>(&argument)) {
      require_intact(word->index < Neighbourhood::kWords, "a stage asks for too much");
    } else {
      validate_tensor_map(signature, std::get<TensorMapSpec>(argument));
    }
  }
  require_intact((variant.items > 0) == signature.has_lists() && variant.items <= kMostItems,
                 "an entry has room for an impossible number of items");
}

/// What depends on the ranks of views is checked as they are made.
class ProgramValidator {
 public:
  ProgramValidator(const program::Definition& program, int number, const std::set<int>& stages)
      : program_(program), signature_(program.signature), number_(number), stages_(stages) {}

  void check(const program::Block& block) {
    for (const program::Statement& statement : block)
      std::visit([&](const auto& node) { check(node); }, statement.node);
  }

 private:
  void check(const Formula& formula) const { validate_formula(signature_, formula, loops_); }

  void check(const std::vector<Formula>& extents) const {
    require_intact(extents.size() <= kMaxRank, "a tensor has too many dimensions");
    for (const Formula& extent : extents) check(extent);
  }

  void check(const program::Reindex& reindex) const {
    check(reindex.extents);
    for (const program::Reindex::Source& source : reindex.sources) {
      check(source.start);
      for (const auto& [axis, step] : source.terms) {
        require_intact(axis < std::ssize(reindex.extents), "an axis does not exist");
        check(step);
      }
    }
  }

  void check(const program::View& view) const {
    const auto temp = view.tensor - std::ssize(signature_.parameters);
    require_intact(temp < std::ssize(program_.temps), "a temp does not exist");
    if (temp < 0) parameter_at(signature_, view.tensor, true);
    for (const program::ViewStep& step : view.steps) {
      if (const auto* reindex = std::get_if<program::Reindex>(&step)) check(*reindex);
      if (const auto* split = std::get_if<program::Split>(&step)) check(split->extents);
    }
  }

  void check(const program::Call& call) const {
    require_intact(call.kind == program::Call::Kind::Program ? call.callee < number_ : stages_.contains(call.callee),
                   "a program calls what does not exist");
    for (const program::Operand& operand : call.operands) {
      if (const auto* formula = std::get_if<Formula>(&operand)) check(*formula);
      if (const auto* view = std::get_if<program::View>(&operand)) check(*view);
    }
  }

  void check(const program::Declare& declare) const {
    require_intact(declare.temp < std::ssize(program_.temps), "a temp does not exist");
    check(declare.extents);
  }

  void check(const program::Loop& loop) {
    validate_dim(signature_, loop.dim);
    require_intact(loop.step >= 1, "a loop does not advance");
    require_intact(loops_.insert(loop.dim).second, "two loops step through one dimension");
    check(loop.body);
    loops_.erase(loop.dim);
  }

  void check(const program::Branch& branch) {
    check(branch.condition);
    check(branch.then);
    check(branch.otherwise);
  }

  const program::Definition& program_;
  const Signature& signature_;
  int number_;
  const std::set<int>& stages_;
  std::set<int> loops_;
};

}  // namespace

void require_intact(bool holds, std::string_view damage) {
  if (!holds) throw Error(fmt::format("the module is damaged: {}", damage));
}

void validate(const Manifest& manifest) {
  std::set<int> stages;
  for (const KernelManifest& kernel : manifest.kernels) {
    require_intact(!kernel.stage || stages.insert(*kernel.stage).second, "two stages have one number");
    validate_signature(kernel.signature);
    require_intact(!kernel.stage || !kernel.signature.has_lists(), "a stage has a list");
    require_intact(!kernel.variants.empty(), "a kernel has no variant");
    for (const Variant& variant : kernel.variants) validate_variant(kernel.signature, variant);
  }
  for (int number = 0; number < std::ssize(manifest.programs); ++number) {
    const program::Definition& program = *manifest.programs[number];
    validate_signature(program.signature);
    require_intact(!program.signature.has_lists(), "a program has a list");
    ProgramValidator(program, number, stages).check(program.body);
  }
}

}  // namespace tkw
