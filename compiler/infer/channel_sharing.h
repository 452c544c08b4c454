#pragma once

#include "compiler/infer/context.h"

namespace tkw::infer {

/// Lets stretches of the kernel that follow one another, such as two loops, use one ring where their tiles fit its
/// slots. Each can then be as deep as if it were alone.
void share_channels(Kernel& kernel);

}  // namespace tkw::infer
