#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <string_view>

/// The families of matrix instructions. Passes ask a family's row what it can do, and never which one it is. Each
/// family has a file in `lower/families`, and its shapes are listed with the targets that have it.
namespace tkw {

enum class MmaFamily : uint8_t { Fma, MmaSync, Wgmma, Tcgen05 };

struct Family {
  std::string_view name;  ///< In IR, in `instruction` directives and in reports.
  int waves = 1;          ///< That issue an instruction together.
  /// It runs on while threads do other work, and owns its registers until an `Await`.
  bool asynchronous = false;
  /// It reads B, and may read A, straight from shared memory. Otherwise threads load fragments into registers for it.
  bool reads_shared = false;
  /// One thread issues it for the whole block. Its sums, and an A that threads give it, are in tensor memory, where
  /// each of four waves reaches a quarter of the rows.
  bool in_tensor_memory = false;
};

/// In the order of `MmaFamily`.
inline constexpr auto kFamilies = std::to_array<Family>({
    {.name = "fma"},
    {.name = "mma"},
    {.name = "wgmma", .waves = 4, .asynchronous = true, .reads_shared = true},
    {.name = "tcgen05", .waves = 4, .asynchronous = true, .reads_shared = true, .in_tensor_memory = true},
});

constexpr const Family& family_of(MmaFamily family) { return kFamilies[static_cast<size_t>(family)]; }

struct MmaShape {
  MmaFamily family = MmaFamily::Fma;
  int m = 0;
  int n = 0;
  int k = 0;

  auto operator<=>(const MmaShape&) const = default;
};

}  // namespace tkw
