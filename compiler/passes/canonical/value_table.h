#pragma once

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "compiler/passes/context.h"

namespace tkw::passes {

/// Finds a value by the operation that gives it, so that equal operations can be one.
class ValueTable {
 public:
  using Key = std::tuple<Opcode, std::vector<ValueId>, Type, uint64_t>;

  static Key key_of(Opcode code, std::vector<ValueId> operands, Type type, const Attributes& attributes) {
    if (has_trait(code, kCommutes)) std::ranges::sort(operands);
    // Comparing bits keeps 0 and -0 apart.
    const uint64_t bits = std::visit([](auto held) { return std::bit_cast<uint64_t>(held); }, attributes.number);
    return {code, std::move(operands), type, bits};
  }

  ValueId find(const Kernel& kernel, const Key& key, const Attributes& attributes) const {
    for (auto [entry, end] = values_.equal_range(key); entry != end; ++entry) {
      const Op& op = kernel.def(entry->second);
      if (op.code == Opcode::Constant || op.attributes == attributes) return entry->second;
    }
    return {};
  }

  ValueId add(Key key, ValueId value) { return values_.emplace(std::move(key), value)->second; }

 private:
  std::multimap<Key, ValueId> values_;
};

}  // namespace tkw::passes
