#pragma once

#include <string_view>

namespace tkw::syntax {

/// How TKW says what Triton, NumPy or CUDA calls `name`. Empty if that is no known habit.
std::string_view answer_habit(std::string_view name);

}  // namespace tkw::syntax
