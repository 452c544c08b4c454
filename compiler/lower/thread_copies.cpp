#include <fmt/format.h>

#include "compiler/lower/global_access.h"
#include "compiler/lower/shared_access.h"

namespace tkw::lower {
namespace {

/// The vectors that one turn of a copy's loop moves. Loads through registers go in batches, to overlap their latency.
int vectors_per_turn(const Transfer& transfer) {
  if (transfer.method == Transfer::Method::Plain) return transfer.ragged ? 2 : transfer.vector == 1 ? 32 : 8;
  return transfer.ragged ? 1 : 16;
}

/// Leaves `layout` the registers of one turn, and returns the factors that count the turns.
std::vector<Factor> roll(Layout& layout, const Transfer& transfer) {
  Layout vector;
  if (transfer.vector > 1) vector[Axis::Register] = {{transfer.dim, transfer.vector, 1}};
  const std::vector<Factor> rest = divide(layout, vector).value()[Axis::Register];
  layout[Axis::Register] = vector[Axis::Register];
  std::vector<Factor> turns;
  int room = vectors_per_turn(transfer);
  for (const Factor& factor : rest) {
    int kept = std::min(room, factor.size);
    while (factor.size % kept != 0) --kept;
    room /= kept;
    layout[Axis::Register].push_back({factor.dim, kept, factor.stride});
    if (kept < factor.size) turns.push_back({factor.dim, factor.size / kept, factor.stride * kept});
  }
  layout = normalise(std::move(layout));
  return turns;
}

class ThreadCopy {
 public:
  ThreadCopy(Emitter& e, const Op& op, const Origin& origin, const Layout& whole)
      : e_(e),
        op_(op),
        transfer_(op.attributes.transfer),
        origin_(origin),
        vector_(e, e.kernel[op.attributes.param].element, transfer_.vector),
        source_(e, op, origin),
        target_(e, e.kernel[op.operands.back()], e.values.scalar(op.operands.back()), whole, origin) {}

  void move(const std::vector<Point>& vectors) {
    if (transfer_.method == Transfer::Method::CpAsync) {
      Address from;
      for (size_t i = 0; i < vectors.size(); ++i) {
        from = i == 0 ? source_.address(vectors[i]) : source_.address_after(from, vectors[i - 1], vectors[i]);
        move_asynchronously(vectors[i], from);
      }
      return;
    }
    const std::vector<Words> loaded = source_.load(vectors, vector_);
    for (size_t i = 0; i < vectors.size(); ++i) store_shared(e_, target_.at(vectors[i]), vector_, loaded[i]);
  }

 private:
  /// A vector wholly outside is filled with zeros. Only one that the mask cuts goes through registers.
  void move_asynchronously(const Point& first, const Address& from) {
    Code& code = e_.code;
    const ValueId mask = op_.operands[kMaskOperand];
    Word whole = transfer_.ragged ? e_.values.holds_throughout(mask, {origin_, first}, transfer_.dim, vector_.count())
                                  : source_.mask(first);
    Word cut = code.getFalse();
    if (transfer_.ragged)
      cut = code.both(e_.values.may_hold_within(mask, {origin_, first}, transfer_.dim, vector_.count()),
                      code.CreateNot(whole));

    Word to = target_.at(first);
    Words operands = {to, from.base};
    if (!is_always(whole, true)) operands.push_back(code.CreateSelect(whole, code.i32(vector_.bytes()), code.i32(0)));
    const std::string text =
        fmt::format("cp.async.{}.shared.global [$0], {}, {}{};", vector_.bytes() == kVectorBytes ? "cg" : "ca",
                    from.operand(1), vector_.bytes(), operands.size() > 2 ? ", $2" : "");
    predicated(code, code.CreateNot(cut), text, std::move(operands));
    code.when(cut, [&] { store_shared(e_, to, vector_, source_.load_elements(first, vector_)); });
  }

  Emitter& e_;
  const Op& op_;
  const Transfer& transfer_;
  const Origin& origin_;
  Vector vector_;
  GlobalAccess source_;
  SharedAddresses target_;
};

}  // namespace

void emit_thread_copy(Emitter& e, const Op& op) {
  const Transfer& transfer = op.attributes.transfer;
  Layout layout = op.attributes.layout;
  const std::vector<Factor> turns = roll(layout, transfer);
  const std::vector<Point> vectors = register_points(layout, transfer.dim, transfer.vector);
  // To the addresses, the turn is one more thing that is known only at run time.
  Layout whole = layout;
  whole[Axis::Block] = turns;
  e.code.when(e.threads.owns(layout, std::span(kThreadAxes).first(2)), [&] {
    Origin origin = e.threads.origin(layout);
    if (turns.empty()) return ThreadCopy(e, op, origin, whole).move(vectors);
    e.code.count(e.code.i32(0), whole.size(Axis::Block), e.code.i32(1), [&](Word turn) {
      e.code.ptx(".pragma \"nounroll\";", {});
      e.threads.advance(origin, turns, turn);
      ThreadCopy(e, op, origin, whole).move(vectors);
    });
  });
}

}  // namespace tkw::lower
