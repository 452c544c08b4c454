#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/launch/binding.h"
#include "runtime/module/program.h"

namespace tkw::program {

/// The most calls and steps of loops that one launch of a program may come to.
inline constexpr int kMostSteps = 1 << 16;
/// Of each temp, and of the workspace that they share.
inline constexpr int64_t kAlignment = 256;

/// What temps start as on the CPU. Every float type reads it as NaN, so an element that nothing wrote shows.
inline constexpr int kPoison = 0xff;

/// A module's programs, and the kernels that they call.
struct Library {
  Definitions programs;
  std::map<int, Signature> kernels;  ///< By `KernelManifest::stage`.
};

/// One call of a kernel.
struct Stage {
  int kernel = 0;
  std::string place;
  Binding binding;
};

/// The memory of a temp, for one run of its declaration.
struct Allocation {
  std::string name;
  uint64_t address = 0;  ///< An imaginary one: no real memory has it, nor does another temp.
  int64_t bytes = 0;
};

/// A launch of a program as a plain list of stages, each with checked arguments.
struct Expansion {
  std::vector<Stage> stages;
  std::vector<Allocation> temps;  ///< In the order of their addresses.

  /// Gives its imaginary address. Throws an `ArgumentError` if no memory could hold them all.
  uint64_t allocate(std::string name, int64_t bytes);
  /// The same for a tensor, whose rows are padded to a multiple of `row_unit` bytes.
  TensorView add_temp(const Temp& temp, std::span<const int64_t> extents, int64_t row_unit);
  /// The one that a view is of, if any.
  std::optional<int> temp_of(const TensorView& view) const;
  /// With the views of temps in real memory. `start` gives the address of each.
  Binding relocate(Binding binding, const std::function<uint64_t(int temp)>& start) const;
};

/// Unrolls a program's loops and the programs that it calls. Throws an `ArgumentError` that names the call, if one's
/// arguments do not suit its callee or it reads what nothing has written.
Expansion expand(const Library& library, int program, const Binding& binding);

}  // namespace tkw::program
