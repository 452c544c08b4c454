#pragma once

#include <optional>

#include "compiler/sema/context.h"

namespace tkw::sema {

/// The `if c` that may end an assignment or an `atomic`. It is checked first, since a constant decides whether the rest
/// is, but it runs where it is written.
class TrailingCondition {
 public:
  /// `expr` is null if there is none.
  TrailingCondition(Context& context, const syntax::Expr* expr);

  bool never_holds() const;
  /// Puts its operations where the builder is.
  std::optional<Tile> run() const;

 private:
  Context& context_;
  ir::BlockId aside_;
  std::optional<Tile> condition_;
};

}  // namespace tkw::sema
