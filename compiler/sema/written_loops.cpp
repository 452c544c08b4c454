#include "compiler/sema/written_loops.h"

#include <map>
#include <string_view>
#include <variant>
#include <vector>

namespace tkw::sema {
namespace {

using syntax::Expr;

/// Those that it holds directly, but for what only programs and loops have.
std::vector<const Expr*> expressions_of(const syntax::Statement& statement) {
  std::vector<const Expr*> all;
  const auto add = [&](const std::optional<Expr>& expr) {
    if (expr) all.push_back(&*expr);
  };
  if (const auto* effect = std::get_if<syntax::Effect>(&statement.node)) all = {&effect->expr};
  if (const auto* binding = std::get_if<syntax::Binding>(&statement.node)) all = {&binding->value};
  if (const auto* branch = std::get_if<syntax::If>(&statement.node)) all = {&branch->condition};
  if (const auto* loop = std::get_if<syntax::While>(&statement.node)) all = {&loop->condition};
  if (const auto* loop = std::get_if<syntax::Counted>(&statement.node)) {
    for (const Expr& bound : loop->bounds) all.push_back(&bound);
  }
  if (const auto* exit = std::get_if<syntax::Return>(&statement.node)) add(exit->value);
  if (const auto* assignment = std::get_if<syntax::Assignment>(&statement.node)) {
    all = {&assignment->target, &assignment->value};
    add(assignment->condition);
  }
  return all;
}

}  // namespace

bool has_written_loop(const Parsed& parsed, const syntax::Block& body) {
  std::map<std::string_view, const syntax::Block*> unvisited;
  for (const syntax::File& file : parsed.files) {
    for (const syntax::Function& function : file.functions) unvisited.emplace(function.name.text, &function.body);
  }
  bool found = false;
  for (std::vector<const syntax::Block*> blocks = {&body}; !blocks.empty() && !found;) {
    const syntax::Block& block = *blocks.back();
    blocks.pop_back();
    syntax::walk(block, [&](const syntax::Statement& statement) {
      found = found || std::holds_alternative<syntax::For>(statement.node);
      for (std::vector<const Expr*> pending = expressions_of(statement); !pending.empty();) {
        const Expr& expr = *pending.back();
        pending.pop_back();
        for (const Expr& operand : expr.operands) pending.push_back(&operand);
        if (expr.kind != Expr::Kind::Name) continue;
        if (const auto function = unvisited.extract(expr.text)) blocks.push_back(function.mapped());
      }
    });
  }
  return found;
}

}  // namespace tkw::sema
