#include "compiler/lower/ptxas.h"

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/products.h"

namespace tkw::lower {
namespace {

bool fixes_order(const Kernel& kernel, const Op& op) {
  switch (op.code) {
    case Opcode::Acquire: return kernel.channels[op.attributes.channel].route == Channel::Route::ToProducts;
    case Opcode::Mma:
    case Opcode::Await:
    case Opcode::Wait:
    case Opcode::TakeTurn:
    case Opcode::PassTurn: return true;
    default: return !op.regions.empty();
  }
}

/// Whether a large tile is only a wider form of one that its block loads.
bool widens_load(const Emitter& e, ValueId value) {
  constexpr int kLarge = 32;
  const Op& op = e.kernel.def(value);
  if (op.code != Opcode::Convert || e.kernel[value].layout.size(Axis::Register) < kLarge) return false;
  const Value& source = e.kernel[op.operands[0]];
  return source.home == Home::Registers && bits_of(source.type.element) < bits_of(e.kernel.type(value).element) &&
         e.kernel[source.def].code == Opcode::Load &&
         e.structure.block(source.def) == e.structure.block(e.kernel[value].def);
}

/// Gives each element a use as soon as it is computed. Otherwise LLVM could sink it past the branch of a later element,
/// and the batch that it reads would stay in registers.
void consume_batches(Emitter& e, ValueId value) {
  if (e.kernel.type(value).element == Element::Bool || bits_of(e.kernel.type(value).element) < 16) return;
  const Origin origin = e.threads.origin(e.kernel[value].layout);
  for (const Point& point : register_points(e.kernel[value].layout))
    e.code.ptx("", {e.values.at(value, {origin, point})});
}

}  // namespace

Word pinned_shared_base(Emitter& e, Word base) {
  const Team& team = e.kernel.team;
  const bool roomy = 2 * team.tile_registers <= team.registers && any_op(e.kernel, analysis::on_tensor_cores);
  if (!roomy && !any_op(e.kernel, is(Opcode::Fragments))) return base;
  return e.code.CreateAnd(e.code.from_first_lane(base), ~(kSharedAlignment - 1U));
}

bool saves_cursors(const Team& team) {
  constexpr int kFewBesideTiles = 32;
  return team.producer_waves == 0 || team.has_issuer || team.registers - team.tile_registers <= kFewBesideTiles;
}

void cut_history(Emitter& e, Words& accumulator) {
  constexpr int kShortKernel = 32;
  // A prime, so that the cuts reach each of the products that a kernel repeats.
  constexpr int kProductsPerCut = 5;
  if (++e.finished_products <= kShortKernel || e.finished_products % kProductsPerCut != 0) return;
  for (Word& word : accumulator) word = e.code.pure_ptx("mov.b32 $0, $1;", {&word, 1}, word->getType());
}

bool WorkPinner::is_live(ValueId value, int position) const {
  const std::span<const OpId> users = e_.structure.users(value);
  return !users.empty() && e_.structure.position(users.back()) >= position;
}

void WorkPinner::before(OpId id) {
  const Op& op = e_.kernel[id];
  if (fixes_order(e_.kernel, op) || (owes_batches_ && analysis::ends_batches(op))) {
    for (const ValueId value : put_off_) {
      if (!is_live(value, e_.structure.position(id))) continue;
      if (owes_batches_) consume_batches(e_, value);
      e_.values.all(value, value);
    }
    owes_batches_ = false;
  }
  if (fixes_order(e_.kernel, op)) put_off_.clear();
  owes_batches_ = owes_batches_ || op.attributes.transfer.batch > 0;
  // `ptxas` would start with the wait, and so run the work after the product rather than beside it.
  if (op.code == Opcode::Await && has_worked_ && e_.kernel.team.tensor_columns == 0) e_.code.keep_order();
}

void WorkPinner::after(OpId id) {
  const Op& op = e_.kernel[id];
  has_worked_ = op.code != Opcode::Mma && op.code != Opcode::Await &&
                (has_worked_ || (!op.results.empty() && e_.kernel[op.results[0]].home == Home::Registers));
  // An exchange between waves comes next, and takes long.
  for (auto value = put_off_.begin(); op.code == Opcode::Partial && value != put_off_.end();) {
    const bool waits = widens_load(e_, *value) && is_live(*value, e_.structure.position(id) + 1);
    if (waits) e_.values.widen_again(*value);
    value = waits ? put_off_.erase(value) : value + 1;
  }
  if (is_elementwise(op.code) && e_.kernel[op.result()].home == Home::Registers) put_off_.push_back(op.result());
}

}  // namespace tkw::lower
