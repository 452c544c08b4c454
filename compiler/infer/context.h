#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/infer/choices.h"
#include "compiler/infer/knowledge.h"
#include "compiler/ir/builder.h"
#include "compiler/target/target.h"

namespace tkw::infer {

// Inference speaks the IR's vocabulary throughout.
using namespace ir;  // NOLINT(google-build-using-namespace)

/// Why a fast path does not apply, and what the kernel's author could do about it, if anything.
struct Obstacle {
  const char* cause = "";
  const char* remedy = "";
};

inline constexpr Obstacle kNoRoom = {"shared memory has no room for that", "choose smaller tiles or fewer stages"};

/// A fast path that was missed.
struct Remark {
  SourceLoc loc;
  std::string missed;
  std::string cause;
  std::string remedy;

  auto operator<=>(const Remark&) const = default;
};

/// What a pass knows besides the kernel.
struct Context {
  const Target& target;
  const Knowledge& known;
  Choices choices;
  /// Nothing fits comfortably, so accept spills and unpipelined loads.
  bool last_resort = false;
  /// Loads no longer check their own bounds, so they must stay under the conditions that made a check needless.
  bool predicated = false;
  std::vector<Remark> remarks;

  /// Passes call this through remarks.h, which has the wording.
  void remark(SourceLoc loc, std::string missed, Obstacle obstacle) {
    remarks.push_back({loc, std::move(missed), obstacle.cause, obstacle.remedy});
  }
};

/// The directive of `kind` about the value or tensor `name`, about `dim`, or about anything.
const Directive* find_directive(const Kernel& kernel, Directive::Kind kind, std::string_view name);
const Directive* find_directive(const Kernel& kernel, Directive::Kind kind, DimId dim);
const Directive* find_directive(const Kernel& kernel, Directive::Kind kind);
/// The one about any dimension that `loop` steps through.
const Directive* find_directive(const Kernel& kernel, Directive::Kind kind, const Op& loop);
/// Its number, which `bind` has checked.
int amount_of(const Directive& directive);
[[noreturn]] void refuse(const Directive& directive, std::string why, std::string remedy = {});

/// The padded sizes of `dims`, and their product.
PerDim sizes_of(const Kernel& kernel, DimSet dims);
int64_t volume_of(const Kernel& kernel, DimSet dims);

/// The bytes that an element takes in shared memory, where 4-bit integers are widened unless their tile is packed.
constexpr int shared_bytes_of(Element element) { return (bits_of(element) + 7) / 8; }

/// What to call a tile in a message, as in "`acc` (f32[M=128, N=256])".
std::string describe(const Kernel& kernel, ValueId value);

/// A dimension of inference's own. Equal requests give the same one.
DimId helper_dim(Kernel& kernel, std::string_view role, int size);

/// The i64 value of a formula.
ValueId host_value(Builder& builder, const Knowledge& known, const Formula& formula);

}  // namespace tkw::infer
