#pragma once

#include <vector>

#include "compiler/explain/report.h"
#include "compiler/target/target.h"

namespace tkw::explain {

/// Plays a few steps of the role that computes: a track for each channel, each wave group, and the tensor cores. The
/// order and the waits are the kernel's, and the durations are rough.
std::vector<Track> play(const ir::Kernel& kernel, const Target& target, const Step& role);

}  // namespace tkw::explain
