#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/ir/kernel.h"
#include "compiler/source/words.h"

namespace tkw::source {

/// Source text, and how tightly its outermost operator binds.
struct Expression {
  static constexpr int kLoosest = 0;
  static constexpr int kPrefix = 11;
  static constexpr int kAtom = 12;

  std::string text;
  int precedence = kAtom;

  /// In brackets, unless it binds at least so tightly.
  std::string at(int least) const { return precedence < least ? "(" + text + ")" : text; }
};

/// Spells operations in terms of what stands for their operands. It writes no conversion that sema would make anyway.
class Speller {
 public:
  /// `outer` has the kernel's parameters, dimensions and symbols.
  Speller(const ir::Kernel& kernel, Names outer, Wrappers& wrappers)
      : kernel_(kernel), outer_(std::move(outer)), wrappers_(wrappers) {}

  /// An operation that has no regions, as an expression or, if it has no result, as a statement without its semicolon.
  Expression spell(const ir::Op& op);

  /// From now on its uses repeat the expression of its definition.
  void define(ir::ValueId value, Expression expression);
  /// From now on its uses are this name.
  void name(ir::ValueId value, const std::string& name);

  const Expression& operator[](ir::ValueId value) const { return spellings_.at(value).expression; }
  /// The value where it is assigned to something of its own type.
  Expression assigned(ir::ValueId value) const;
  std::string type_of(ir::ValueId value) const;

 private:
  struct Spelling {
    Expression expression;
    bool is_name = false;
  };

  bool is_literal(ir::ValueId value) const { return kernel_.def(value).code == ir::Opcode::Constant; }
  /// What an unnamed conversion converts, if that is all that the value is.
  ir::ValueId converted_by(ir::ValueId value) const;
  /// Operands of one type, of which narrow ones are promoted and literals adapt.
  std::vector<Expression> arithmetic(std::span<const ir::ValueId> operands) const;

  Expression call(std::string function, const std::vector<std::string>& arguments);
  Expression across(const std::string& function, const ir::Op& op, std::vector<std::string> arguments);
  std::vector<std::string> texts(std::span<const ir::ValueId> values) const;
  Expression leaf(const ir::Op& op);
  Expression elementwise(const ir::Op& op);
  Expression assembly(const ir::Op& op);
  Expression conversion(const ir::Op& op) const;
  Expression selection(const ir::Op& op) const;
  std::string combiner(const ir::Op& op);
  Expression with_function(const ir::Op& op);
  Expression product(const ir::Op& op);
  Expression subscripted(const std::string& base, std::span<const DimId> dims, std::span<const ir::ValueId> positions,
                         ir::ValueId otherwise) const;
  Expression access(const ir::Op& op) const;

  const ir::Kernel& kernel_;
  Names outer_;
  Wrappers& wrappers_;
  std::map<ir::ValueId, Spelling> spellings_;
};

}  // namespace tkw::source
