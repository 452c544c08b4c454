#pragma once

#include <map>
#include <vector>

#include "compiler/infer/accesses.h"
#include "compiler/infer/foresight.h"
#include "compiler/infer/webs.h"

namespace tkw::infer {

/// One copy of a value in shared memory.
struct Residence {
  std::vector<DimId> order;  ///< Fastest first.
  int run = 0;               ///< The width of a panel must divide this.
  std::vector<Use> uses;     ///< That take the shared tile itself.
};
using Residences = std::map<ValueId, std::vector<Residence>>;

/// Decides which values of a kernel get copies in shared memory, and how each is arranged.
class ResidencePlanner {
 public:
  ResidencePlanner(const Kernel& kernel, Context& context);

  /// The operands of products and the sources of gathers.
  Residences needed();
  /// What only threads use, but the schedule or a slow load would have there.
  Residences wanted();

  /// The load that can fill the shared tile of `value` directly and ahead of time, if any.
  std::optional<PlainLoad> direct_load(ValueId value);
  /// The layout of a tile that such a load fills.
  Layout copied_layout(ValueId value, std::span<const DimId> order, int run) const;
  bool allows_cp_async(const Op& load, DimId row);
  /// The directive about `value`, or about the tensor that it is loaded from.
  const Directive* directive(Directive::Kind kind, ValueId value) const;

  const Structure structure;
  Indexing indexing;

 private:
  void request(Residences& all, ValueId value, std::vector<DimId> order, int run, std::optional<Use> use) const;
  void request_operands(Residences& all, OpId product);
  bool stays_in_registers(OpId product) const;
  bool can_stay_packed(ValueId value, const Op& load);
  bool allows_tma(ValueId load);
  bool stalls_step(ValueId load, OpId loop);
  bool stalls_epilogue(ValueId load);
  bool passes_through_shared(ValueId value);
  std::vector<DimId> arrival_order(ValueId value);

  const Kernel& kernel_;
  Context& context_;
  Webs webs_;
  Foresight foresight_;
  int64_t epilogue_bytes_ = 0;  ///< Of the tiles that `stalls_epilogue` has taken.
};

}  // namespace tkw::infer
