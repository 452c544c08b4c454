#pragma once

#include "compiler/sema/context.h"
#include "compiler/sema/tuning/folds.h"

namespace tkw::sema {

/// The errors for a result that a `tune` symbol would decide. Each shows the spelling that does not depend on it.
class TuningMessages {
 public:
  TuningMessages(Context& context, const ir::Kernel& kernel, const TunedCuts& cuts)
      : context_(context), kernel_(kernel), cuts_(cuts) {}

  /// `cause` brings `mark` into a result, and `note` says where.
  void partial(ValueId cause, Mark mark, DimId dim, const Diagnostic::Note& note) const;
  /// The `var` or the tensor `name` combines the tiles of `dim` in a way that shows their size.
  void bad_fold(SourceLoc loc, std::string_view name, const Fold& fold, DimId dim) const;
  /// A write has both `dim` and a twin of it.
  void paired_write(SourceLoc loc, DimId dim) const;

 private:
  /// Starts the message, as in "`N` is stepped by a `tune` symbol".
  std::string cut(DimId dim) const;
  std::string completion(const ir::Op& op, DimId dim) const;

  Context& context_;
  const ir::Kernel& kernel_;
  const TunedCuts& cuts_;
};

}  // namespace tkw::sema
