#include "compiler/gradient/aliases.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "compiler/gradient/calls.h"
#include "compiler/ir/structure.h"

namespace tkw::gradient {
namespace {

using namespace program;
using Kind = Formula::Kind;

bool may_be_same(const Parameter& a, const Parameter& b) {
  return a.dims == b.dims && !a.subscripted && !b.subscripted && bits_of(a.element) == bits_of(b.element);
}

bool reads_after_writing(const ir::Kernel& kernel, int read, int written) {
  const auto accesses = [&](ir::OpId id, int tensor, bool writes) {
    return ir::holds_any(kernel, id, [&](const ir::Op& op) {
      return ir::is_access(op.code) && op.attributes.param.index == tensor && ir::writes_global(op.code) == writes;
    });
  };
  const std::vector<ir::OpId>& ops = kernel[kernel.body].ops;
  const auto first = std::ranges::find_if(ops, [&](ir::OpId id) { return accesses(id, written, /*writes=*/true); });
  return std::any_of(first, ops.end(), [&](ir::OpId id) { return accesses(id, read, /*writes=*/false); });
}

/// Whether the results may differ from those with a copy for `other`.
bool shows_sharing(const source::Unit& unit, Callee callee, int written, int other) {
  const std::vector<Parameter> parameters = unit.parameters_of({callee.kind, callee.index});
  return may_be_same(parameters[written], parameters[other]) &&
         (callee.is_program() || parameters[other].access != Access::In ||
          reads_after_writing(unit.kernels[callee.index], other, written));
}

void take_in(Parameter& written, const Parameter& other) {
  if (other.access != Access::Out) written.access = Access::InOut;
  written.overwritten = written.overwritten && other.overwritten;
}

ir::Kernel merge(ir::Kernel kernel, int written, int other) {
  take_in(kernel.params[ir::ParamId(written)].declared, kernel[ir::ParamId(other)]);
  const auto params = std::exchange(kernel.params, {});
  for (const ir::ParamId id : params.ids()) {
    if (id.index != other) kernel.params.add(params[id]);
  }
  const auto number = [&](int old) { return old == other ? written - int{written > other} : old - int{old > other}; };
  for (ir::Op& op : kernel.ops) {
    if (op.attributes.param) op.attributes.param = ir::ParamId(number(op.attributes.param.index));
  }
  const auto renumber = [&](Formula& formula) {
    formula = substitute(formula, [&](const Formula& leaf) {
      return leaf.kind == Kind::Scalar ? Formula::leaf(Kind::Scalar, number(leaf.index)) : leaf;
    });
  };
  for (ir::Dim& dim : kernel.dims) {
    if (dim.extent) renumber(*dim.extent);
    if (dim.split_into) renumber(*dim.split_into);
  }
  for (ir::Condition& assumption : kernel.assumptions) renumber(assumption.formula);
  kernel.schedule.clear();  // It may name the tensor that is gone.
  kernel.name += "_merged";
  return kernel;
}

void redirect(Block& block, int from, int to) {
  for (Statement& statement : block) {
    if (auto* call = std::get_if<Call>(&statement.node)) {
      for (Operand& operand : call->operands) {
        if (auto* view = std::get_if<View>(&operand); view != nullptr && view->tensor == from) view->tensor = to;
      }
    } else if (auto* loop = std::get_if<Loop>(&statement.node)) {
      redirect(loop->body, from, to);
    } else if (auto* branch = std::get_if<Branch>(&statement.node)) {
      redirect(branch->then, from, to);
      redirect(branch->otherwise, from, to);
    }
  }
}

Definition merge(Definition program, int written, int other) {
  take_in(program.signature.parameters[written], program.signature.parameters[other]);
  redirect(program.body, other, written);
  drop_if_unused(program, other);
  program.signature.name += "_merged";
  return program;
}

Formula plus_multiple(const Formula& a, const Formula& factor, const Formula& b) {
  if (b.as_integer() == 0) return a;
  const Formula term = factor.as_integer() == 1 ? b : Formula::apply(Kind::Mul, {factor, b});
  return a.as_integer() == 0 ? term : Formula::apply(Kind::Add, {a, term});
}

/// The position of a view's first element in its tensor, which has these extents.
std::vector<Formula> origin_of(View view, const std::vector<Formula>& extents) {
  std::vector<Formula> at(extents_of(view, extents).size());
  while (!view.steps.empty()) {
    const ViewStep step = std::move(view.steps.back());
    view.steps.pop_back();
    if (const auto* reindex = std::get_if<Reindex>(&step)) {
      const std::vector<Formula> inner = std::exchange(at, {});
      for (const Reindex::Source& source : reindex->sources) {
        Formula& position = at.emplace_back(source.start);
        for (const Reindex::Term& term : source.terms) position = plus_multiple(position, term.step, inner[term.axis]);
      }
    } else if (const auto* split = std::get_if<Split>(&step)) {
      for (const Formula& extent : std::span(split->extents).subspan(1)) {
        at[split->axis] = plus_multiple(at[split->axis + 1], extent, at[split->axis]);
        at.erase(at.begin() + split->axis + 1);
      }
    } else {
      const auto [axis, count] = std::get<Join>(step);
      for (int i = count - 1; i > 0; --i) {
        const Formula extent = extents_of(view, extents)[axis + i];
        const Formula whole = at[axis];
        const auto part = [&](Kind kind) {
          return whole.as_integer() == 0 ? whole : Formula::apply(kind, {whole, extent});
        };
        at[axis] = part(Kind::Div);
        at.insert(at.begin() + axis + 1, part(Kind::Mod));
      }
    }
  }
  return at;
}

/// Views that start at one element overlap, so a launch accepts them only if they are the same.
Formula are_same(const View& a, const View& b, const std::vector<Formula>& extents) {
  const std::vector<Formula> first = origin_of(a, extents);
  const std::vector<Formula> second = origin_of(b, extents);
  std::optional<Formula> all;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (first[axis] == second[axis]) continue;
    const Formula meet = Formula::apply(Kind::Eq, {first[axis], second[axis]});
    if (meet.as_integer() == 0) return meet;
    all = all ? Formula::apply(Kind::And, {*all, meet}) : meet;
  }
  return all.value_or(Formula::integer(1));
}

class Separator {
 public:
  Separator(source::Unit& unit, const Signature& signature) : unit_(unit), own_(signature.parameters.size()) {
    for (int i = 0; i < own_; ++i) extents_[i] = extents_of(signature, signature.parameters[i].dims);
  }

  void rewrite(Block& block) {
    for (Statement& statement : block) {
      if (const auto* declaration = std::get_if<Declare>(&statement.node)) {
        extents_[own_ + declaration->temp] = declaration->extents;
      } else if (auto* loop = std::get_if<Loop>(&statement.node)) {
        rewrite(loop->body);
      } else if (auto* branch = std::get_if<Branch>(&statement.node)) {
        rewrite(branch->then);
        rewrite(branch->otherwise);
      } else {
        statement = rewritten(std::get<Call>(statement.node));
      }
    }
  }

 private:
  /// The pairs of operands before `first` are known to be apart.
  Statement rewritten(const Call& call, int first = 0) {
    const std::vector<Parameter> parameters = unit_.parameters_of(call);
    const int count = static_cast<int>(parameters.size());
    for (int pair = first; pair < count * count; ++pair) {
      const int written = pair / count;
      const int other = pair % count;
      const auto* a = std::get_if<View>(&call.operands[written]);
      const auto* b = std::get_if<View>(&call.operands[other]);
      if (parameters[written].access == Access::In || b == nullptr || a->tensor != b->tensor ||
          (parameters[other].access != Access::In && other <= written) ||
          !shows_sharing(unit_, callee_of(call), written, other))
        continue;
      Formula is_same = are_same(*a, *b, extents_.at(a->tensor));
      if (is_same.as_integer() == 0) continue;
      const auto [entry, is_new] = merged_.try_emplace({callee_of(call), written, other});
      if (is_new) entry->second = merged(unit_, callee_of(call), written, other);
      Call shorter = call;
      shorter.callee = entry->second.index;
      shorter.operands.erase(shorter.operands.begin() + other);
      if (is_same.as_integer() == 1) return rewritten(shorter);
      return {Branch{std::move(is_same), {rewritten(shorter)}, {rewritten(call, pair + 1)}}};
    }
    return {call};
  }

  source::Unit& unit_;
  int own_;
  std::map<int, std::vector<Formula>> extents_;  ///< Of each tensor.
  std::map<std::tuple<Callee, int, int>, Callee> merged_;
};

}  // namespace

Callee merged(source::Unit& unit, Callee callee, int written, int other) {
  if (!shows_sharing(unit, callee, written, other)) return callee;
  const Signature signature = signature_of(unit, callee);
  const Parameter& a = signature.parameters[written];
  const Parameter& b = signature.parameters[other];
  if (a.element != b.element) {
    throw Refusal{callee.is_program() ? SourceLoc() : unit.kernels[callee.index].params[ir::ParamId(other)].loc,
                  fmt::format("a call of `{}` has no derivative if `{}` and `{}`, whose types differ, share memory",
                              signature.name, a.name, b.name),
                  "give each a tensor of its own"};
  }
  return callee.is_program() ? add_to(unit, merge(unit.programs[callee.index], written, other))
                             : add_to(unit, merge(unit.kernels[callee.index], written, other));
}

Definition without_aliases(source::Unit& unit, int program) {
  Definition result = unit.programs[program];
  Separator(unit, result.signature).rewrite(result.body);
  return result;
}

}  // namespace tkw::gradient
