#pragma once

#include <string_view>

namespace tkw {

/// Each fuzz target defines this. It returns if the input is accepted or refused cleanly, and otherwise throws, trips
/// a sanitizer or hangs.
void try_input(std::string_view input);

}  // namespace tkw
