#include "compiler/driver/stage_sizes.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/driver/regions.h"

namespace tkw {
namespace {

using namespace program;  // NOLINT(google-build-using-namespace)

/// An extent may be unknown.
using Extents = std::vector<std::optional<int64_t>>;

/// Follows the extents of views through programs, with each loop at its first turn and both sides of each branch.
class SizeFinder {
 public:
  explicit SizeFinder(const Library& library) : library_(library) {}

  void visit(int number, Extents dims) {
    constexpr size_t kMostVisits = 4096;
    // Past the limit each program is still visited once more, so that no stage is missed.
    if (visited_.size() > kMostVisits) dims.assign(dims.size(), std::nullopt);
    if (!visited_.emplace(number, dims).second) return;
    const Definition& program = *library_.programs[number];
    Frame frame{program, std::move(dims)};
    for (size_t round = 0; round < frame.dims.size(); ++round) {
      for (size_t dim = 0; dim < frame.dims.size(); ++dim) {
        if (const auto& definition = program.signature.dims[dim].extent; definition && !frame.dims[dim])
          frame.dims[dim] = frame.evaluate(*definition);
      }
    }
    for (const Parameter& parameter : program.signature.parameters) {
      Extents& shape = frame.tensors.emplace_back();
      for (const int dim : parameter.dims) shape.push_back(frame.dims[dim]);
    }
    frame.tensors.resize(frame.tensors.size() + program.temps.size());
    visit(frame, program.body);
  }

  std::map<int, Sizes> sizes;

 private:
  struct Frame {
    const Definition& program;
    Extents dims;
    std::vector<Extents> tensors;

    std::optional<int64_t> evaluate(const Formula& formula) const {
      const std::optional<int64_t> value = substitute(formula, [&](const Formula& leaf) -> std::optional<Formula> {
                                             if (leaf.kind == Formula::Kind::Position) return Formula::integer(0);
                                             if (leaf.kind == Formula::Kind::Extent && dims[leaf.index])
                                               return Formula::integer(*dims[leaf.index]);
                                             return std::nullopt;
                                           }).as_integer();
      return value > 0 && value < kExtentLimit ? value : std::nullopt;
    }

    Extents evaluate(const std::vector<Formula>& formulas) const {
      Extents extents;
      for (const Formula& formula : formulas) extents.push_back(evaluate(formula));
      return extents;
    }

    Extents shape_of(const View& view) const {
      Extents shape = tensors[view.tensor];
      for (const ViewStep& step : view.steps) {
        if (const auto* reindex = std::get_if<Reindex>(&step)) shape = evaluate(reindex->extents);
        if (const auto* split = std::get_if<Split>(&step)) {
          const Extents parts = evaluate(split->extents);
          shape.insert(shape.erase(shape.begin() + split->axis), parts.begin(), parts.end());
        }
        if (const auto* join = std::get_if<Join>(&step)) {
          std::optional<int64_t>& whole = shape[join->axis];
          for (const std::optional<int64_t>& part : std::span(shape).subspan(join->axis + 1, join->count - 1))
            whole = whole && part && *whole < kExtentLimit / *part ? std::optional(*whole * *part) : std::nullopt;
          shape.erase(shape.begin() + join->axis + 1, shape.begin() + join->axis + join->count);
        }
      }
      return shape;
    }
  };

  void visit(Frame& frame, const Block& block) {
    for (const Statement& statement : block) {
      if (const auto* call = std::get_if<Call>(&statement.node)) visit(frame, *call);
      if (const auto* loop = std::get_if<Loop>(&statement.node)) visit(frame, loop->body);
      if (const auto* declare = std::get_if<Declare>(&statement.node))
        frame.tensors[frame.program.signature.parameters.size() + declare->temp] = frame.evaluate(declare->extents);
      if (const auto* branch = std::get_if<Branch>(&statement.node)) {
        visit(frame, branch->then);
        visit(frame, branch->otherwise);
      }
    }
  }

  void visit(const Frame& frame, const Call& call) {
    const bool is_program = call.kind == Call::Kind::Program;
    const Signature& callee = is_program ? library_.programs[call.callee]->signature : library_.kernels.at(call.callee);
    Extents dims(callee.dims.size());
    for (size_t i = 0; i < call.operands.size(); ++i) {
      const auto* view = std::get_if<View>(&call.operands[i]);
      const Extents shape = view != nullptr ? frame.shape_of(*view) : Extents();
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis]) dims[callee.parameters[i].dims[axis]] = shape[axis];
      }
    }
    if (is_program) return visit(call.callee, std::move(dims));
    Sizes& known = sizes[call.callee];
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      if (!dims[dim] || callee.dims[dim].extent) continue;
      std::vector<int64_t>& extents = known[callee.dims[dim].name];
      if (std::ranges::count(extents, *dims[dim]) == 0) extents.push_back(*dims[dim]);
    }
  }

  const Library& library_;
  std::set<std::pair<int, Extents>> visited_;
};

}  // namespace

std::map<int, Sizes> stage_sizes(const Library& library, const Sizes& sizes) {
  SizeFinder finder(library);
  for (int number = 0; number < std::ssize(library.programs); ++number) {
    if (!library.programs[number]->is_exported) continue;
    const std::vector<Dimension>& dims = library.programs[number]->signature.dims;
    std::vector<Extents> combinations = {Extents(dims.size())};
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      const auto given = sizes.find(dims[dim].name);
      if (given == sizes.end()) continue;
      if (combinations.size() * given->second.size() > kMostCombinations)
        throw Error(fmt::format("the sizes make more than {} combinations", kMostCombinations));
      for (const Extents& combination : std::exchange(combinations, {})) {
        for (const int64_t extent : given->second) combinations.emplace_back(combination)[dim] = extent;
      }
    }
    for (Extents& combination : combinations) finder.visit(number, std::move(combination));
  }
  return finder.sizes;
}

}  // namespace tkw
