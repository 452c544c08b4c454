// Takes the subscripts of a tile out of shared memory, where the layouts leave every element in its wave. A new name
// for a dimension then costs nothing, and a shift or a swap of halves one shuffle for each register.
//
// Requires layouts. Guarantees about no more instructions than shared memory would have moved words.
//
//     shared_store %x, %tile                           becomes     %y = shuffle %x sources(…)
//     %y = shared_load %tile, (xor (iota), 64)

#include <algorithm>
#include <set>

#include "compiler/analysis/fixed_subscripts.h"
#include "compiler/ir/dead_code.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// Of the positions on `axis` that hold `point`, the one with the same replicated digits as `own`.
int nearest_holder(const Layout& layout, Axis axis, const Point& point, int own) {
  return own - position_of(layout, axis, coordinates(layout, axis, own)) + position_of(layout, axis, point);
}

/// As `Attributes::sources`. Nothing unless every wave has what it needs, and has it in the same places.
std::optional<std::vector<int>> sources_of(const Kernel& kernel, Indexing& indexing, const Op& load,
                                           const Layout& from) {
  const Layout& to = kernel[load.result()].layout;
  std::vector<FixedTile> subscripts;
  for (const ValueId coordinate : std::span(load.operands).subspan(1)) {
    std::optional<FixedTile> subscript = as_fixed_tile(kernel, indexing, coordinate);
    if (!subscript) return std::nullopt;
    subscripts.push_back(std::move(*subscript));
  }
  std::vector<int> sources;
  const int waves = to.size(Axis::Wave);
  const int slots = to.size(Axis::Register) * kLanes;
  for (int wave = 0; wave < waves * to.size(Axis::Block); ++wave) {
    const Point origin = coordinates(to, Axis::Wave, wave % waves) + coordinates(to, Axis::Block, wave / waves);
    for (int slot = 0; slot < slots; ++slot) {
      const int lane = slot % kLanes;
      const Point point = origin + coordinates(to, Axis::Register, slot / kLanes) + coordinates(to, Axis::Lane, lane);
      Point source = point;
      for (size_t i = 0; i < subscripts.size(); ++i)
        source[load.attributes.dims[i]] = static_cast<int>(subscripts[i].at(point));
      const int found =
          (position_of(from, Axis::Register, source) * kLanes) + nearest_holder(from, Axis::Lane, source, lane);
      if (wave == 0) sources.push_back(found);
      if (sources[slot] != found || nearest_holder(from, Axis::Wave, source, wave % waves) != wave % waves ||
          nearest_holder(from, Axis::Block, source, wave / waves) != wave / waves)
        return std::nullopt;
    }
  }
  return sources;
}

/// The shuffles and the selections that it takes.
int instructions_for(const std::vector<int>& sources) {
  std::set<std::vector<int>> distinct;
  for (auto first = sources.begin(); first != sources.end(); first += kLanes) distinct.emplace(first, first + kLanes);
  int count = 0;
  for (const std::vector<int>& lanes : distinct) {
    std::set<int> used;
    std::set<int> shuffled;
    for (int lane = 0; lane < kLanes; ++lane) {
      used.insert(lanes[lane] / kLanes);
      if (lanes[lane] % kLanes != lane) shuffled.insert(lanes[lane] / kLanes);
    }
    count += static_cast<int>(shuffled.size() + used.size()) - 1;
  }
  return count;
}

/// Returns whether all the readers of the tile now do without it.
bool bypass(Kernel& kernel, const Structure& structure, Indexing& indexing, OpId store) {
  const ValueId x = kernel[store].operands[0];
  if (kernel[x].home != Home::Registers || find_directive(kernel, Directive::Kind::Place, kernel[x].name) != nullptr)
    return false;
  std::map<OpId, std::vector<int>> routes;
  int spare = kernel[x].layout.size(Axis::Register);
  for (const OpId id : structure.users(kernel[store].operands[1])) {
    const Op& load = kernel[id];
    if (id == store) continue;
    // A tile that a loop reads would keep its registers throughout.
    if (load.code != Opcode::SharedLoad || load.attributes.dims.empty() ||
        kernel[load.result()].home != Home::Registers || structure.loop_of(id) != structure.loop_of(store))
      return false;
    std::optional<std::vector<int>> sources = sources_of(kernel, indexing, load, kernel[x].layout);
    if (!sources) return false;
    spare += (2 * kernel[load.result()].layout.size(Axis::Register)) - instructions_for(*sources);
    routes[id] = std::move(*sources);
  }
  if (spare < 0) return false;
  for (auto& [id, sources] : routes) {
    Op& load = kernel[id];
    load.code = Opcode::Shuffle;
    load.operands = {x};
    load.attributes = {.sources = std::move(sources), .layout = kernel[x].layout};
  }
  return true;
}

}  // namespace

void shuffles(Kernel& kernel, Context& context) {
  const Structure structure(kernel);
  Indexing indexing(kernel, context.known);
  bool changed = false;
  for (const OpId id : structure.ops()) {
    if (kernel[id].code != Opcode::SharedStore || !bypass(kernel, structure, indexing, id)) continue;
    std::erase(kernel[structure.block(id)].ops, id);
    changed = true;
  }
  if (changed) remove_dead_code(kernel);
}

}  // namespace tkw::passes
