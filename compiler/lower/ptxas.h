#pragma once

#include "compiler/lower/emitter.h"

/// Ways round what LLVM and `ptxas` would otherwise do to the code. None changes what it computes.
namespace tkw::lower {

/// The address of shared memory, in an ordinary register if the kernel can spare one. `ptxas` would otherwise read a
/// slow special register at each step.
Word pinned_shared_base(Emitter& e, Word base);

/// Whether one cursor should serve for waiting and for releasing, where it can. That saves registers, which threads
/// that fill their own rings always lack. With registers to spare, `ptxas` does better with two.
bool saves_cursors(const Team& team);

/// Copies the accumulator of every few products of a long kernel, which `ptxas` undoes. Instructions that update a
/// register in place make LLVM treat its whole history as one, at a cost that grows with the square of its length.
void cut_history(Emitter& e, Words& accumulator);

/// Holds the elementwise work of one block in the place that the schedule gave it.
///
/// `Values` computes an element when it is first used, which keeps few registers live. But a product, a wait or a
/// region must come after the work that precedes it, or the two would not overlap as planned.
class WorkPinner {
 public:
  explicit WorkPinner(Emitter& e) : e_(e) {}

  void before(OpId id);
  void after(OpId id);

 private:
  bool is_live(ValueId value, int position) const;

  Emitter& e_;
  std::vector<ValueId> put_off_;
  bool owes_batches_ = false;  ///< Of a load.
  bool has_worked_ = false;    ///< Since the last product or wait for one.
};

}  // namespace tkw::lower
