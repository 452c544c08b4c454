#include "compiler/sema/advice.h"

#include <algorithm>

#include "compiler/sema/builtins.h"
#include "compiler/support/spelling.h"
#include "compiler/syntax/habits.h"

namespace tkw::sema {

std::string advise_name(const Context& context, std::string_view name) {
  const auto has_name = [&](const ir::Dim& dim) { return dim.name == name; };
  if (context.call != nullptr && std::ranges::any_of(context.kernel.dims, has_name)) {
    return fmt::format("a `fn` sees only its parameters and file-level names, so pass `{}` as an argument", name);
  }
  if (const std::string_view answer = syntax::answer_habit(name); !answer.empty()) return std::string(answer);
  std::vector<std::string_view> candidates;
  for (const Scope* scope = context.scope; scope != nullptr; scope = scope->parent) {
    for (const auto& entry : scope->names) candidates.push_back(entry.first);
  }
  for (const Builtin& builtin : builtins()) candidates.push_back(builtin.name);
  for (auto type = Element::Bool; type <= Element::F64; type = Element(static_cast<int>(type) + 1)) {
    candidates.push_back(name_of(type));
  }
  return suggest(name, candidates);
}

}  // namespace tkw::sema
