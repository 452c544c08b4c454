#include "compiler/source/statements.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <utility>
#include <vector>

#include "compiler/ir/aliasing.h"
#include "compiler/sema/conversions.h"
#include "compiler/source/naming.h"
#include "compiler/support/scoped.h"
#include "runtime/module/error.h"

namespace tkw::source {
namespace {

using namespace ir;

/// A longer expression gets a name, to keep statements readable and shallow.
constexpr size_t kLongestPart = 72;

/// How many operations open a block only to state its `where` or its ragged extents.
size_t heading_length(const Kernel& kernel, BlockId block) {
  const std::vector<OpId>& ops = kernel[block].ops;
  size_t length = ops.size();
  while (length > 0 && !has_effects(kernel[ops[length - 1]].code, kConstrains)) --length;
  return length;
}

/// Spells operations that must all fit in one expression.
void spell_inline(const Kernel& kernel, std::span<const OpId> ops, Speller& speller) {
  constexpr size_t kLongestCondition = size_t{1} << 16;
  for (const OpId id : ops) {
    const Op& op = kernel[id];
    if (has_effects(op.code, kConstrains) || op.code == Opcode::Yield) continue;
    if (op.results.size() == 1 && op.regions.empty()) speller.define(op.result(), speller.spell(op));
    if (op.results.size() != 1 || !op.regions.empty() || speller[op.result()].text.size() > kLongestCondition)
      throw Error(fmt::format("a condition or an extent of `{}` cannot be written as one expression", kernel.name));
  }
}

bool mentions(const std::string& text, const std::string& name) {
  const auto is_letter = [&](size_t at) {
    return at < text.size() && (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  for (size_t at = text.find(name); at != std::string::npos; at = text.find(name, at + 1)) {
    if (!is_letter(at - 1) && !is_letter(at + name.size())) return true;
  }
  return false;
}

class BodyWriter {
 public:
  BodyWriter(const Kernel& kernel, Speller& speller, Names names, Lines& lines)
      : kernel_(kernel), structure_(kernel), speller_(speller), names_(std::move(names)), lines_(lines) {}

  /// `targets` are the `var`s that take what the block yields.
  void write_block(BlockId block, const std::vector<std::string>& targets, bool is_loop) {
    const Scoped names(names_, names_);
    const std::vector<OpId>& ops = kernel_[block].ops;
    for (const OpId id : std::span(ops).subspan(heading_length(kernel_, block))) {
      const Op& op = kernel_[id];
      if (op.code == Opcode::Yield) return write_assignments(op, targets);
      if (is_control(op.code)) {
        write_control(id);
      } else {
        write_operation(id, is_loop ? target_of(id, kernel_[ops.back()], targets) : "");
      }
    }
  }

  std::set<std::string> declared;

 private:
  /// The last place that uses it. A use within a loop or a branch counts as at the end of that.
  int last_use(ValueId value, BlockId block) const {
    int last = -1;
    for (const OpId user : structure_.users(value)) {
      const OpId outer = structure_.ancestor_in(block, user);
      last = std::max(last, outer == user && !is_control(kernel_[user].code) ? structure_.position(user)
                            : outer                                          ? structure_.last_position(outer)
                                                                             : INT32_MAX);
    }
    return last;
  }

  /// Whether its expression is short, and gives the same wherever it stands up to the place `last`.
  bool is_repeatable(ValueId value, int last) const {
    const OpId id = kernel_[value].def;
    const Op& op = kernel_[id];
    if (is_leaf(op.code)) return true;
    if (op.code == Opcode::Convert) {
      const ValueId x = op.operands[0];
      const bool widens = sema::promoted(kernel_.type(x).element) == kernel_.type(value).element ||
                          kernel_.def(x).code == Opcode::Extent;
      return widens && (lets_.contains(x) || (repeated_.contains(x) && is_repeatable(x, last)));
    }
    const auto is_simple = [&](ValueId operand) {
      return is_leaf(kernel_.def(operand).code) || lets_.contains(operand);
    };
    const auto overwrites = [&](OpId write) {
      const int at = structure_.position(write);
      return at > structure_.position(id) && at < last &&
             may_alias(kernel_, op.attributes.param, kernel_[write].attributes.param);
    };
    return op.code == Opcode::Load && std::ranges::all_of(op.operands, is_simple) &&
           std::ranges::none_of(structure_.global_writes(), overwrites);
  }

  /// Gives a `let` to each expression that waits for its use, but for the operands of `user`, which is next.
  void flush(const Op& user) {
    std::erase_if(waiting_, [&](ValueId value) { return std::ranges::count(user.operands, value) > 0; });
    for (const ValueId value : std::exchange(waiting_, {})) write_let(value, speller_[value]);
  }

  std::string name_for(ValueId value) { return *declared.insert(names_.fresh(name_to_suit(kernel_, value))).first; }

  void write_let(ValueId value, const Expression& expression) {
    const Op& op = kernel_.def(value);
    const std::string name = name_for(value);
    if (op.code == Opcode::Broadcast) {
      lines_.add(
          fmt::format("let {}: {} = {};", name, speller_.type_of(value), speller_.assigned(op.operands[0]).text));
    } else {
      lines_.add(fmt::format("let {} = {};", name, expression.text));
    }
    speller_.name(value, name);
    lets_.insert(value);
  }

  void hold(ValueId value, const std::string& variable) {
    speller_.name(value, variable);
    contents_[variable] = value;
  }

  /// The `var` that can take the result of an operation of a loop at once, if any.
  std::string target_of(OpId id, const Op& yield, const std::vector<std::string>& targets) const {
    const Op& op = kernel_[id];
    if (op.results.size() != 1 || is_leaf(op.code) || op.code == Opcode::Broadcast || op.code == Opcode::Atomic)
      return {};
    const ValueId value = op.result();
    const size_t slot = std::ranges::find(yield.operands, value) - yield.operands.begin();
    if (slot == targets.size()) return {};
    const BlockId block = structure_.block(id);
    const std::string& name = kernel_[value].name;
    // Under a `where`, an assignment leaves the absent elements as they were.
    const bool is_masked =
        std::ranges::any_of(conjuncts_, [&](DimSet dims) { return kernel_.type(value).dims.contains(dims); });
    const bool is_own = name.empty() || name == kernel_[kernel_[block].arguments[slot]].name;
    const bool is_free = last_use(contents_.at(targets[slot]), block) <= structure_.position(id);
    return is_own && is_free && (!is_masked || structure_.users(value).size() == 1) ? targets[slot] : "";
  }

  void write_operation(OpId id, const std::string& target) {
    const Op& op = kernel_[id];
    Expression expression = speller_.spell(op);
    if (op.results.size() != 1) {
      flush(op);
      std::vector<std::string> names;
      for (const ValueId result : op.results) speller_.name(result, names.emplace_back(name_for(result)));
      lets_.insert(op.results.begin(), op.results.end());
      return lines_.add((names.empty() ? "" : "let (" + listed(names) + ") = ") + expression.text + ";");
    }
    const ValueId value = op.result();
    if (!target.empty()) {
      flush(op);
      lines_.add(fmt::format("{} = {};", target, expression.text));
      return hold(value, target);
    }
    const std::string& name = kernel_[value].name;
    const std::span<const OpId> users = structure_.users(value);
    const auto subscripts_it = [&](OpId user) {
      return kernel_[user].code == Opcode::Gather && kernel_[user].operands[0] == value;
    };
    // A name that is taken is that of a `var` or a parameter, so the author gave this value none of its own.
    const bool wants_name =
        (!name.empty() && !names_.has(name) && op.code != Opcode::Constant && !starts_variable(value)) ||
        std::ranges::any_of(users, subscripts_it) || op.code == Opcode::Broadcast || op.code == Opcode::Atomic;
    if (!wants_name && is_repeatable(value, last_use(value, structure_.block(id)))) {
      repeated_.insert(value);
      return speller_.define(value, std::move(expression));
    }
    if (wants_name || users.size() != 1 || structure_.block(users[0]) != structure_.block(id) ||
        (expression.text.size() > kLongestPart && !ends_statement(kernel_[users[0]]))) {
      flush(op);
      return write_let(value, expression);
    }
    std::erase_if(waiting_, [&](ValueId other) { return std::ranges::count(op.operands, other) > 0; });
    waiting_.push_back(value);
    speller_.define(value, std::move(expression));
  }

  static bool ends_statement(const Op& user) { return user.code == Opcode::Convert || user.results.empty(); }

  bool starts_variable(ValueId value) const {
    const std::span<const OpId> users = structure_.users(value);
    return users.size() == 1 && is_loop(kernel_[users[0]].code);
  }

  void write_assignments(const Op& yield, const std::vector<std::string>& targets) {
    flush(yield);
    std::vector<std::string> changed;
    std::vector<std::string> values;
    bool is_simultaneous = false;
    for (size_t i = 0; i < targets.size(); ++i) {
      const std::string text = speller_.assigned(yield.operands[i]).text;
      if (text == targets[i]) continue;
      is_simultaneous |= std::ranges::any_of(changed, [&](const std::string& name) { return mentions(text, name); });
      changed.push_back(targets[i]);
      values.push_back(text);
    }
    if (is_simultaneous) return lines_.add(fmt::format("({}) = ({});", listed(changed), listed(values)));
    for (size_t i = 0; i < changed.size(); ++i) lines_.add(fmt::format("{} = {};", changed[i], values[i]));
  }

  /// What a result of `id` starts as: a loop's initial value, or what a side of a branch leaves unchanged.
  ValueId start_of(OpId id, const Carried& carried) const {
    if (is_loop(kernel_[id].code)) return value_of(kernel_, carried.sources[0]);
    for (const Use source : {carried.sources[1], carried.sources[0]}) {
      if (!structure_.defined_inside(value_of(kernel_, source), id)) return value_of(kernel_, source);
    }
    return {};
  }

  /// Whether `id` may change the `var` that holds `start`, since nothing else needs that any more.
  bool can_take_over(OpId id, ValueId start, ValueId result) const {
    const auto held = contents_.find(speller_[start].text);
    if (held == contents_.end() || held->second != start || kernel_.type(start) != kernel_.type(result)) return false;
    const BlockId block = structure_.block(id);
    const bool is_local =
        std::ranges::count(kernel_[block].arguments, start) > 0 || (structure_.block(kernel_[start].def) == block);
    const auto is_inside = [&](OpId user) { return user != id && structure_.contains(id, user); };
    return is_local && last_use(start, block) <= structure_.last_position(id) &&
           (!is_loop(kernel_[id].code) || std::ranges::none_of(structure_.users(start), is_inside));
  }

  std::vector<std::string> declare_variables(OpId id) {
    std::vector<std::string> variables;
    for (const Carried& carried : carried_by(kernel_, id)) {
      const ValueId start = start_of(id, carried);
      if (start && can_take_over(id, start, carried.result) &&
          std::ranges::count(variables, speller_[start].text) == 0) {
        variables.push_back(speller_[start].text);
        continue;
      }
      const Element element = kernel_.type(carried.result).element;
      lines_.add(fmt::format("var {}: {} = {};", variables.emplace_back(name_for(carried.result)),
                             speller_.type_of(carried.result),
                             start ? speller_.assigned(start).text : literal(element, int64_t{0})));
    }
    return variables;
  }

  void write_control(OpId id) {
    const Op& op = kernel_[id];
    flush(op);
    const std::vector<std::string> variables = declare_variables(id);
    for (const BlockId region : op.regions) {
      for (size_t i = 0; i < kernel_[region].arguments.size(); ++i) hold(kernel_[region].arguments[i], variables[i]);
    }
    const Scoped conjuncts(conjuncts_, conjuncts_);
    if (op.code == Opcode::If) {
      write_branch(id, variables);
    } else {
      lines_.open(op.code == Opcode::For ? for_heading(op) : while_heading(op));
      write_block(op.regions.back(), variables, true);
      lines_.close();
    }
    for (size_t i = 0; i < op.results.size(); ++i) hold(op.results[i], variables[i]);
  }

  void write_branch(OpId id, const std::vector<std::string>& variables) {
    const Op& op = kernel_[id];
    lines_.open("if " + speller_[op.operands[0]].text);
    write_block(op.regions[0], variables, false);
    const std::vector<Carried> all = carried_by(kernel_, id);
    const auto is_left = [&](const Carried& each) { return start_of(id, each) == value_of(kernel_, each.sources[1]); };
    if (kernel_[op.regions[1]].ops.size() > 1 || !std::ranges::all_of(all, is_left)) {
      lines_.reopen("else");
      write_block(op.regions[1], variables, false);
    }
    lines_.close();
  }

  std::string for_heading(const Op& loop) {
    const auto opening = std::span(kernel_[loop.regions[0]].ops).first(heading_length(kernel_, loop.regions[0]));
    spell_inline(kernel_, opening, speller_);
    std::vector<std::string> dims;
    std::vector<std::string> conjuncts;
    for (const DimId dim : loop.attributes.dims) dims.push_back(kernel_[dim].name);
    for (const OpId id : opening) {
      if (kernel_[id].code != Opcode::Where) continue;
      const ValueId conjunct = kernel_[id].operands[0];
      conjuncts.push_back(speller_[conjunct].at(2));
      if (!kernel_.type(conjunct).is_scalar()) conjuncts_.push_back(kernel_.type(conjunct).dims);
    }
    return fmt::format("for {}{}{}{}", listed(dims), loop.attributes.reversed ? " reversed" : "",
                       conjuncts.empty() ? "" : " where ", fmt::join(conjuncts, " && "));
  }

  std::string while_heading(const Op& loop) {
    const std::vector<OpId>& ops = kernel_[loop.regions[0]].ops;
    for (const OpId id : ops) {
      if (kernel_[id].code == Opcode::Atomic &&
          (kernel_[id].results.empty() || structure_.users(kernel_[id].result()).size() != 1))
        throw Error(fmt::format("a condition of `{}` cannot be written as one expression", kernel_.name));
    }
    spell_inline(kernel_, ops, speller_);
    return "while " + speller_[kernel_[ops.back()].operands[0]].text;
  }

  const Kernel& kernel_;
  Structure structure_;
  Speller& speller_;
  Names names_;
  Lines& lines_;
  std::vector<ValueId> waiting_;  ///< Values whose expressions have not been written yet, in their order.
  std::set<ValueId> lets_;
  std::set<ValueId> repeated_;               ///< Each use spells these out.
  std::map<std::string, ValueId> contents_;  ///< What each `var` holds now.
  std::vector<DimSet> conjuncts_;            ///< The dimensions of those of the enclosing loops.
};

}  // namespace

std::map<DimId, std::string> ragged_extents(const Kernel& kernel, Speller& speller) {
  const auto opening = std::span(kernel[kernel.body].ops).first(heading_length(kernel, kernel.body));
  spell_inline(kernel, opening, speller);
  std::map<DimId, std::string> extents;
  for (const OpId id : opening) {
    if (kernel[id].code == Opcode::Ragged)
      extents[kernel[id].attributes.dims[0]] = speller[kernel[id].operands[0]].text;
  }
  return extents;
}

std::set<std::string> write_body(const Kernel& kernel, Speller& speller, Names names, Lines& lines) {
  BodyWriter writer(kernel, speller, std::move(names), lines);
  writer.write_block(kernel.body, {}, false);
  return std::move(writer.declared);
}

}  // namespace tkw::source
