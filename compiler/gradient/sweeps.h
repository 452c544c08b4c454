#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/gradient/heading.h"
#include "compiler/gradient/unrolling.h"

namespace tkw::gradient {

/// A value that goes from step to step of a recurrence, in a graph that has grown from the unrolled one.
struct Carry {
  ParamId current;  ///< The graph reads from this what it is at each step.
  ValueId start;
  ValueId next;
  ParamId tape;  ///< To hold what it is at each step. This may be of a narrower type.
  ParamId end;   ///< To hold what it is after the last.
};

/// A *sweep* is a loop that finds such values and nothing else, with the cut that the source has:
///
///     var state = 0;
///     for STEP { tape = state; state += dot(x[L: 64 * @STEP + @I], v[L: 64 * @STEP + @I], I); }
struct Sweeps {
  std::vector<Carry> carries;
  bool are_gradients = false;        ///< They then go against the source's order.
  std::map<ParamId, ParamId> tapes;  ///< Of the further values that they read, by `Carry::current`.
  std::map<ParamId, OpId> temps;     ///< Those that the graph goes through. A sweep keeps them on chip.
};

/// The kernels that write those of the tapes and ends that are `needed`, in the order to run. What they read is needed
/// too. See `heading_of` for `spares`. Throws a `Refusal`.
std::vector<Heading> write_sweeps(const Unrolled& unrolled, const Kernel& graph, const Sweeps& sweeps,
                                  const std::vector<ParamId>& spares, std::set<ParamId>& needed);

/// A new tensor to be the tape of `current`.
ParamId add_tape(Kernel& graph, ParamId current, const std::string& name, Element element);
/// Makes a graph read the tapes in place of what they stand for.
void read_tapes(Kernel& graph, const std::map<ParamId, ParamId>& tapes);
/// What a graph stores to a tensor that it writes once.
ValueId stored_to(const Kernel& graph, ParamId tensor);

}  // namespace tkw::gradient
