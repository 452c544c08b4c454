#include "compiler/sema/context.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/printer.h"
#include "compiler/sema/declared_types.h"
#include "compiler/support/limits.h"
#include "runtime/module/forms.h"

namespace tkw::sema {
namespace {

constexpr int kCallNotes = 8;
/// A faulty `fn` fails at each call, and that is slower than the limit on steps allows for.
constexpr int kMostRepeats = 200;

/// Reports it with the notes of where it is, unless an earlier call of the same `fn` did. Says whether it was new.
bool report_once(Context& context, Diagnostic diagnostic) {
  Diagnostics& diagnostics = context.session.diagnostics;
  const auto is_same = [&](const Diagnostic& other) {
    return other.loc == diagnostic.loc && other.message == diagnostic.message;
  };
  if (std::ranges::any_of(diagnostics.all(), is_same)) return false;
  int shown = 0;
  for (const Call* frame = context.call; frame != nullptr; frame = frame->caller) {
    if (++shown > kCallNotes && frame->caller != nullptr) continue;
    diagnostic.note(frame->loc, fmt::format("in `{}`, called here", frame->function->name.text));
  }
  // The form with every tensor is checked first, so this is at fault only in the others.
  if (is_form(context.kernel.name))
    diagnostic.note(context.kernel.loc, fmt::format("in the form `{}`", context.kernel.name));
  for (Diagnostic::Note& note : context.session.parsed.import_notes(diagnostic.loc.file)) {
    diagnostic.notes.push_back(std::move(note));
  }
  diagnostics.report(std::move(diagnostic));
  return true;
}

}  // namespace

void Context::report(Diag kind, SourceLoc loc, std::string message, std::string remedy,
                     std::vector<Diagnostic::Note> notes) {
  has_failed = true;
  if (!report_once(*this, {kind, Severity::Error, loc, std::move(message), std::move(remedy), std::move(notes)})) {
    ++session.repeats;
  }
  const bool enough = session.diagnostics.error_count() >= limits::kErrors || session.repeats > kMostRepeats;
  if (kind == Diag::LimitExceeded || enough) throw Abandoned{};
}

void Context::warn(Diag kind, SourceLoc loc, std::string message, std::string remedy) {
  if (std::ssize(session.diagnostics.all()) >= limits::kErrors) return;
  report_once(*this, {kind, Severity::Warning, loc, std::move(message), std::move(remedy)});
}

void Context::fail(Diag kind, SourceLoc loc, std::string message, std::string remedy,
                   std::vector<Diagnostic::Note> notes) {
  report(kind, loc, std::move(message), std::move(remedy), std::move(notes));
  reject();
}

void Context::reject() {
  has_failed = true;
  throw Rejected{};
}

bool Context::attempt(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Rejected&) {
    return false;
  }
}

void Context::spend(size_t steps, SourceLoc loc) {
  session.steps += steps;
  if (session.steps > limits::kSteps) {
    fail(Diag::LimitExceeded, loc,
         fmt::format("with its calls inlined, the program has more than {} expressions", limits::kSteps),
         "repeat work with `for` or `while`");
  }
}

void Context::limit(size_t count, int most, SourceLoc loc, std::string_view what, std::string remedy) {
  if (std::cmp_less_equal(count, most)) return;
  fail(Diag::LimitExceeded, loc, fmt::format("the kernel has more than {} {}", most, what), std::move(remedy));
}

Scoped<int> Context::descend(SourceLoc loc) {
  spend(1, loc);
  if (depth >= limits::kExpressionDepth) {
    fail(Diag::LimitExceeded, loc,
         fmt::format("with its calls and constants inlined, this is more than {} levels deep", depth),
         "name the inner parts with `let`");
  }
  return {depth, depth + 1};
}

void Context::declare(const syntax::Name& name, Entity entity) {
  entity.loc = name.loc;
  if (session.types != nullptr) note_declared_type(*this, entity);
  const auto [slot, is_new] = scope->names.try_emplace(name.text, entity);
  if (is_new || name.text == "_") return;
  const SourceLoc first = std::exchange(slot->second, Entity{Poison{}, slot->second.loc}).loc;
  report(Diag::Redefinition, name.loc, fmt::format("`{}` is already defined", name.text),
         "choose another name; only a `var` can take a new value", {{first, "the first definition is here"}});
}

const syntax::Expr* Context::define(const std::string& name) const {
  const bool is_own = specialisation != nullptr && call == nullptr && scope != &session.globals;
  const std::map<std::string, syntax::Expr>& defines = is_own ? specialisation->settings : session.parsed.defines;
  const auto found = defines.find(name);
  return found == defines.end() ? nullptr : &found->second;
}

std::string Context::spell(DimSet set) const {
  std::string text;
  for (const DimId dim : set) text += fmt::format("{}`{}`", text.empty() ? "" : ", ", kernel[dim].name);
  return text;
}

std::string Context::spell(const Type& type) const { return fmt::format("`{}`", ir::to_string(kernel, type)); }

}  // namespace tkw::sema
