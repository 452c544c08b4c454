#include "compiler/sema/programs/extents.h"

#include <algorithm>
#include <array>

#include "compiler/sema/formulas.h"
#include "compiler/sema/programs/views.h"
#include "runtime/module/checksum.h"

namespace tkw::sema {
namespace {

using Kind = Formula::Kind;

/// The values of a polynomial at a few arbitrary points. Two whose differences are the same at all of them differ by a
/// constant.
using Samples = std::array<uint64_t, 3>;
using LeafSampler = std::function<std::optional<Samples>(const Formula&)>;

std::optional<Samples> sample(const Formula& formula, const LeafSampler& leaf) {
  if (const std::optional<int64_t> number = formula.as_integer()) {
    const auto bits = static_cast<uint64_t>(*number);
    return Samples{bits, bits, bits};
  }
  if (formula.is_leaf()) return formula.kind == Kind::Extent ? leaf(formula) : std::nullopt;
  if (formula.kind != Kind::Add && formula.kind != Kind::Sub && formula.kind != Kind::Mul) return std::nullopt;
  std::optional<Samples> a = sample(formula.operands[0], leaf);
  const std::optional<Samples> b = sample(formula.operands[1], leaf);
  if (!a || !b) return std::nullopt;
  for (size_t i = 0; i < a->size(); ++i) {
    uint64_t& x = (*a)[i];
    x = formula.kind == Kind::Add ? x + (*b)[i] : formula.kind == Kind::Sub ? x - (*b)[i] : x * (*b)[i];
  }
  return a;
}

bool surely_differ(const std::optional<Samples>& a, const std::optional<Samples>& b) {
  if (!a || !b) return false;
  const uint64_t difference = (*a)[0] - (*b)[0];
  return difference != 0 && (*a)[1] - (*b)[1] == difference && (*a)[2] - (*b)[2] == difference;
}

/// Samples the formulas of a program, with its dimensions' definitions put in.
class Sampler {
 public:
  explicit Sampler(const ir::Kernel& program) : program_(program) {}

  std::optional<Samples> operator()(const Formula& formula) {
    return sample(formula, [&](const Formula& leaf) {
      if (const auto found = extents_.find(leaf.index); found != extents_.end()) return found->second;
      const std::optional<Formula>& definition = program_[DimId(leaf.index)].extent;
      const auto arbitrary = [&](char point) { return checksum(fmt::format("{}{}{}", point, leaf.index, point)); };
      return extents_[leaf.index] =
                 definition ? (*this)(*definition) : Samples{arbitrary('a'), arbitrary('b'), arbitrary('c')};
    });
  }

 private:
  const ir::Kernel& program_;
  std::map<int, std::optional<Samples>> extents_;
};

bool holds(const Formula& formula, const Formula& part) {
  return formula == part ||
         std::ranges::any_of(formula.operands, [&](const Formula& operand) { return holds(operand, part); });
}

/// Whether they are two dimensions that the caller chooses freely.
bool are_unrelated(const Host& host, const Formula& a, const Formula& b) {
  const auto is_given = [&](const Formula& extent) {
    return extent.kind == Kind::Extent && !host.context.kernel[DimId(extent.index)].extent;
  };
  const auto is_constrained = [&](const Formula& extent) {
    return std::ranges::any_of(host.known, [&](const Formula& condition) {
      return mentions(condition, Kind::Eq) && holds(condition, extent);
    });
  };
  return a != b && is_given(a) && is_given(b) && !(is_constrained(a) && is_constrained(b));
}

std::string describe(const Host& host, const Formula& formula) {
  return to_string(formula, [&](const Formula& leaf) {
    const ir::Kernel& program = host.context.kernel;
    if (leaf.kind == Kind::Scalar) return program[ir::ParamId(leaf.index)].name;
    return (leaf.kind == Kind::Position ? "@" : "") + program[DimId(leaf.index)].name;
  });
}

}  // namespace

void pass_on_extents(const Host& host, const syntax::Kernel& callee, std::span<const Passed> tensors,
                     Specialisation& specialisation) {
  std::map<int, int> places;  // In `specialisation.dims`, by the caller's dimension.
  for (const Passed& passed : tensors) {
    const std::vector<syntax::Name>& dims = callee.params[passed.parameter].type.dims.value();
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const std::string& name = dims[axis].text;
      const Formula& extent = passed.tensor.axes[axis].extent;
      if (std::ranges::any_of(callee.dims, [&](const syntax::DimDefinition& dim) { return dim.name.text == name; }))
        continue;
      // Every call must get the same code along an invariant dimension.
      if (std::ranges::count(callee.invariants, name, &syntax::Name::text) > 0) continue;
      if (const std::optional<int64_t> number = extent.as_integer())
        specialisation.settings.try_emplace(
            name, syntax::Expr{.loc = passed.loc, .text = std::to_string(*number), .number = *number});
      if (extent.kind == Kind::Extent && places.try_emplace(extent.index, specialisation.dims.size()).second)
        specialisation.dims.push_back(name);
    }
  }
  for (const Formula& condition : host.known) {
    bool is_passed = true;
    Formula renamed = substitute(condition, [&](const Formula& leaf) {
      is_passed &= leaf.kind == Kind::Extent && places.contains(leaf.index);
      return is_passed ? Formula::leaf(Kind::Extent, places[leaf.index]) : leaf;
    });
    if (is_passed && renamed.kind != Kind::Constant) specialisation.assumptions.push_back(std::move(renamed));
  }
}

void check_extents(Host& host, const Signature& callee, std::span<const Passed> tensors) {
  Sampler sampler(host.context.kernel);
  std::map<int, std::pair<const Passed*, const Formula*>> first;  // By the callee's dimension.
  for (const Passed& passed : tensors) {
    const Parameter& parameter = callee.parameters[passed.parameter];
    for (size_t axis = 0; axis < parameter.dims.size(); ++axis) {
      const Formula& extent = passed.tensor.axes[axis].extent;
      const auto [other, given] = first.try_emplace(parameter.dims[axis], &passed, &extent).first->second;
      const bool unrelated = are_unrelated(host, extent, *given);
      if (!unrelated && !surely_differ(sampler(extent), sampler(*given))) continue;
      const std::string found = describe(host, extent);
      host.context.fail(
          Diag::DimensionMismatch, passed.loc,
          fmt::format("`{0}` of `{1}` is `{2}` here, in `{3}`, but `{4}` in `{5}`",
                      callee.dims[parameter.dims[axis]].name, callee.name, found, parameter.name,
                      describe(host, *given), callee.parameters[other->parameter].name),
          unrelated ? fmt::format("if they are equal, say so: `assume {} == {};`", found, describe(host, *given)) : "",
          {{other->loc, "this is " + spell(host, other->tensor)}});
    }
  }
  const auto passed_extent = [&](const Formula& leaf) {
    return first.contains(leaf.index) ? sampler(*first.at(leaf.index).second) : std::nullopt;
  };
  for (const auto& [dim, given] : first) {
    const std::optional<Formula>& definition = callee.dims[dim].extent;
    if (!definition || !surely_differ(sampler(*given.second), sample(*definition, passed_extent))) continue;
    const std::string wanted =
        to_string(*definition, [&](const Formula& leaf) { return callee.dims[leaf.index].name; });
    host.context.fail(Diag::DimensionMismatch, given.first->loc,
                      fmt::format("`{0}` of `{1}` is `{2}` here, but `{1}` needs `{0} = {3}`", callee.dims[dim].name,
                                  callee.name, describe(host, *given.second), wanted));
  }
}

}  // namespace tkw::sema
