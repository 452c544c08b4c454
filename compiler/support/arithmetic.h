#pragma once

#include <cstdint>

namespace tkw {

// For sizes and counts: the divisor is positive, and nothing overflows.

constexpr int64_t floor_div(int64_t a, int64_t b) { return (a / b) - (a % b < 0 ? 1 : 0); }
constexpr int64_t floor_mod(int64_t a, int64_t b) { return a - (floor_div(a, b) * b); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }
/// The greatest power of two that divides it.
constexpr int64_t power_of_two_in(int64_t number) { return number & -number; }

}  // namespace tkw
