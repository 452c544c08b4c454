#include "compiler/explain/names.h"

#include <map>

#include "compiler/explain/words.h"

namespace tkw::explain {

Kernel with_source_names(Kernel finished, const Kernel& source) {
  const Structure structure(source);
  std::map<std::pair<SourceLoc, Type>, std::string> names;
  for (const OpId id : structure.ops()) {
    const Op& op = source[id];
    if (op.results.size() != 1 || !op.regions.empty() || source.type(op.result()).is_scalar()) continue;
    std::string name = op.code == Opcode::Mma ? name_of_product(source, structure, op) : source[op.result()].name;
    if (!name.empty()) names[{op.loc, source.type(op.result())}] = std::move(name);
  }
  walk(finished, finished.body, [&](OpId id) {
    for (const ValueId result : finished[id].results) {
      const auto found = names.find({finished[id].loc, finished.type(result)});
      if (found != names.end() && finished[result].name.empty()) finished[result].name = found->second;
    }
  });
  return finished;
}

std::map<std::string, std::string> carried_names(const Kernel& source) {
  std::map<std::string, std::string> names;
  walk(source, source.body, [&](OpId id) {
    const Op& loop = source[id];
    if (loop.code != Opcode::For) return;
    const Op& yield = source[source[loop.regions.back()].ops.back()];
    for (size_t i = 0; i < loop.results.size(); ++i)
      names[source[loop.results[i]].name] = source[yield.operands[i]].name;
  });
  return names;
}

}  // namespace tkw::explain
