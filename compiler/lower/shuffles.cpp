// Moves elements between the lanes of a wave.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "compiler/lower/emitter.h"

namespace tkw::lower {
namespace {

/// `mode` is that of `shfl.sync`, which takes `lane` so.
Word shuffle(Emitter& e, Word value, Element element, std::string_view mode, Word lane) {
  if (llvm::isa<llvm::Constant>(value)) return value;
  Code& code = e.code;
  llvm::Type* word = code.getInt32Ty();
  const auto* fixed = llvm::dyn_cast<llvm::ConstantInt>(lane);
  const std::string text = fmt::format("shfl.sync.{}.b32 $0, $1, {}, 31, 0xffffffff;", mode,
                                       fixed != nullptr ? std::to_string(fixed->getZExtValue()) : "$2");
  Word bits = e.arithmetic.pack({&value, 1}, element);
  const auto half = [&](Word part) {
    const std::array operands = {code.CreateZExtOrTrunc(part, word), lane};
    return code.ptx(text, std::span(operands).first(fixed != nullptr ? 1 : 2), {&word, 1})[0];
  };
  Word other = half(bits);
  if (bits_of(element) == 64)
    other = e.arithmetic.pack(std::array{other, half(code.CreateLShr(bits, 32))}, Element::U32);
  return e.arithmetic.unpack(other, element, 0);
}

/// For each lane, the one that it reads from, or -1 if any will do.
using Route = std::array<int, kLanes>;

/// A bit for each lane that `holds(lane, source)` of.
template <typename Predicate>
uint32_t lanes_where(const Route& route, const Predicate& holds) {
  uint32_t lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) lanes |= (route[lane] >= 0 && holds(lane, route[lane]) ? 1U : 0U) << lane;
  return lanes;
}

/// 1 in those lanes, and 0 in the others.
Word is_among(Emitter& e, uint32_t lanes) {
  return e.code.CreateAnd(e.code.CreateLShr(e.code.i32(lanes), e.threads.lane()), 1);
}

Word follow(Emitter& e, Word value, Element element, const Route& route) {
  Code& code = e.code;
  const auto first =
      static_cast<int>(std::ranges::find_if(route, [](int source) { return source >= 0; }) - route.begin());
  const int flipped = route[first] ^ first;
  if (lanes_where(route, [&](int lane, int source) { return source != (lane ^ flipped); }) == 0)
    return flipped == 0 ? value : exchange(e, value, element, flipped);
  const int shift = (route[first] - first + kLanes) % kLanes;
  Word from = code.CreateAnd(code.CreateAdd(e.threads.lane(), code.i32(shift)), kLanes - 1);
  if (lanes_where(route, [&](int lane, int source) { return source != (lane + shift) % kLanes; }) != 0) {
    from = code.i32(0);
    for (int bit = 1; bit < kLanes; bit *= 2) {
      Word is_set = is_among(e, lanes_where(route, [&](int /*lane*/, int source) { return (source & bit) != 0; }));
      from = code.CreateOr(from, code.CreateMul(is_set, code.i32(bit)));
    }
  }
  return shuffle(e, value, element, "idx", from);
}

}  // namespace

Word exchange(Emitter& e, Word value, Element element, int lanes) {
  return shuffle(e, value, element, "bfly", e.code.i32(lanes));
}

void emit_shuffle(Emitter& e, const Op& op) {
  const ValueId x = op.operands[0];
  const Layout& from = op.attributes.layout;
  const Origin origin = e.threads.origin(from);
  const std::vector<int>& sources = op.attributes.sources;
  std::map<std::pair<int, Route>, Word> fetched;
  Words registers;
  for (size_t first = 0; first < sources.size(); first += kLanes) {
    std::map<int, Route> routes;  // By the register that they read.
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto [entry, is_new] = routes.try_emplace(sources[first + lane] / kLanes);
      if (is_new) entry->second.fill(-1);
      entry->second[lane] = sources[first + lane] % kLanes;
    }
    Word& result = registers.emplace_back();
    for (const auto& [index, route] : routes) {
      Word& word = fetched[{index, route}];
      if (word == nullptr)
        word = follow(e, e.values.at(x, {origin, coordinates(from, Axis::Register, index)}), e.kernel.type(x).element,
                      route);
      const uint32_t takers = lanes_where(route, [](int /*lane*/, int /*source*/) { return true; });
      result =
          result == nullptr ? word : e.code.CreateSelect(e.code.CreateIsNotNull(is_among(e, takers)), word, result);
    }
  }
  e.values.set(op.result(), std::move(registers));
}

}  // namespace tkw::lower
