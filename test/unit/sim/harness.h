#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/sim/simulator.h"

namespace tkw::sim::test {

using Words = std::vector<uint32_t>;

/// The body of an entry, and how to launch it. The body starts at line `kFirstLine` of the PTX, with these registers
/// set:
///
///     %t, %w, %b   thread, warp and block       %in, %out   the two tensors     %map   a tensor map
///     %s           dynamic shared memory        %mine       &out[%t]            %slot  %s + 4 * %t
///     %first       whether %t is 0              %w0, %b0    whether %w or %b is 0
///
/// It may also use %p0-7, %h0-7, %r0-299 and %d0-7, which have 1, 16, 32 and 64 bits.
struct Case {
  std::string body;
  int threads = 32;
  uint32_t blocks = 1;
  int cluster = 1;
  int shared = 4096;
  bool overlaps = false;
  Words in = Words(1024);
  Words out = Words(1024);
  /// Its address is an offset in bytes from `in`, or with `maps_out`, from `out`.
  std::optional<TensorMapShape> map;
  bool maps_out = false;
  std::optional<TensorRegion> view;  ///< Stands for `in`, with an address that is an offset likewise.
  std::string target = "sm_90a";
  std::string globals;
  Options options;
};

inline constexpr int kFirstLine = 100;

/// Returns `out`.
Words run(Case test);

/// Runs under several seeds, which must all give the same `out`.
Words run_seeds(Case test);

/// The first seed's report. Throws unless each of several seeds gives a report of this kind.
std::string report_of(FaultKind kind, Case test);

/// `body` with the one line that has `part` in it left blank.
std::string without(std::string body, const std::string& part);

}  // namespace tkw::sim::test
