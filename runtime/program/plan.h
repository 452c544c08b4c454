#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/launch/module.h"
#include "runtime/program/expansion.h"

namespace tkw::program {

/// One launch: a stage, several that are joined, or one of several that do the work of one.
struct Step {
  Compiled code;
  Binding binding;  ///< With the imaginary addresses of temps.
  int first_stage = 0;
  int stage_count = 1;  ///< 0 for the one that zeroes the counters of joined steps.
  Neighbourhood neighbourhood;
  bool is_copy = false;  ///< It only moves an input of its stage to aligned rows.
  size_t kernel = 0;     ///< If a compiler made it and it is not joined: the number by which that knows the kernel.
  std::vector<Binding> items;  ///< If the kernel has lists: all that it runs, of which `binding` is the first.

  const Signature& signature() const { return code.kernel->signature; }
};

/// Where a temp lies in the workspace, and between which steps.
struct Placement {
  int64_t offset = 0;
  int first_step = -1;  ///< If no step uses it, it takes no room.
  int last_step = -1;
};

/// All about a launch of a program or a kernel but the address of its workspace.
struct Plan {
  Expansion expansion;
  std::vector<Step> steps;
  std::vector<Placement> placements;  ///< For each temp.
  int64_t workspace_bytes = 0;

  /// Of a kernel's plan: whether its one launch takes the very arguments and extents of the call.
  bool is_plain() const {
    return steps.size() == 1 && expansion.stages.size() == 1 &&
           steps[0].binding.extents == expansion.stages[0].binding.extents;
  }
  /// `workspace` is aligned to `kAlignment`.
  Binding binding_in(const Step& step, uint64_t workspace) const;
  std::vector<Launch> launches(const std::shared_ptr<Device>& device, uint64_t workspace) const;
  /// The modules of its steps, one after another.
  std::string text() const;
};

/// Finds or makes the code of a stage. That may take several steps, and more temps.
using Compile = std::function<std::vector<Step>(const Stage&, Expansion&, const Device&)>;

/// For one that was compiled ahead of time.
Compile compile_as(Compiled code);

/// A program, and where the code of its stages comes from.
struct Callable {
  std::shared_ptr<const Library> library;
  int program = 0;
  Compile compile;
  /// May replace runs of steps, each of one stage, by joined ones. Only a compiler has it.
  std::function<void(Plan&, const Device&, Joining)> join;

  const Definition& definition() const { return *library->programs[program]; }
};

/// The exported programs of a module that was compiled ahead of time.
std::vector<Callable> callables_of(const std::shared_ptr<const Module>& module);

/// Checks every stage and finds its code. Throws as `expand` does, and whatever compiling throws.
Plan make_plan(const Callable& callable, const Device& device, const Binding& binding);
/// The same for a kernel alone.
Plan make_plan(const Compile& compile, const Device& device, Binding binding);

/// Whether one writes memory that the other uses.
bool conflicts(const Parameter& first, const TensorView& a, const Parameter& second, const TensorView& b);

}  // namespace tkw::program
