#include "compiler/editor/names.h"

#include <algorithm>

namespace tkw::editor {
namespace {

using format::is_one_of;
using Kind = Symbol::Kind;

/// Whether it is a name that starts an entry of a list, perhaps after a word such as `out`.
bool opens_entry(const Lexed& file, int token) {
  const int before = file[token - 1].role == Role::Word ? token - 2 : token - 1;
  return file[token].role == Role::Name && (file[before].role == Role::Open || file[before].role == Role::Comma);
}

int end_of_declaration(const Lexed& file, int first) {
  const int end = end_of_statement(file, first);
  return file[end - 1].role == Role::BlockOpen ? file[end - 1].partner : end;
}

/// Whether a name in a schedule is one of a directive's own choices, as in `producer on;`.
bool is_choice(const Lexed& file, int token) {
  const Lexeme& before = file[token - 1];
  if (before.role == Role::Word) return is_one_of(before.text, {"in", "with", "producer", "grid", "join", "overlap"});
  return before.is(Role::Infix, "=") && file[file[token].statement].text == "instruction";
}

}  // namespace

int end_of_statement(const Lexed& file, int token) {
  const int statement = file[token].statement;
  do ++token;
  while (token < file.size() - 1 && file[token].statement == statement);
  return token;
}

Names::Names(const std::vector<Lexed>& files) : files_(files) {
  for (int file = 0; file < std::ssize(files); ++file) declare_file(file);
  for (int file = 0; file < std::ssize(files); ++file) {
    for (Spot spot{file, 0}; spot.token < files[file].size(); ++spot.token) {
      if (files[file][spot.token].role != Role::Name || uses_.contains(spot)) continue;
      if (const Symbol* symbol = resolve(spot)) uses_[spot] = symbol;
    }
  }
}

void Names::declare_file(int index) {
  const Lexed& file = files_[index];
  for (int first = 0; first < file.size(); first = end_of_statement(file, first)) {
    if (file[first].parent >= 0 || file[first].role != Role::Word || file[first + 1].role != Role::Name) continue;
    const std::string& word = file[first].text;
    if (word == "const") declare(Kind::Constant, {index, first + 1}, nullptr, 0, 0);
    if (!is_one_of(word, {"kernel", "program", "fn"})) continue;
    const Kind kind = word == "kernel" ? Kind::Kernel : word == "program" ? Kind::Program : Kind::Function;
    const Symbol& owner = declare(kind, {index, first + 1}, nullptr, first, end_of_declaration(file, first));
    owners_[{index, first}] = &owner;
    int at = end_of_statement(file, first);
    declare_heading(owner, at);
    for (bool among_constraints = kind != Kind::Function; at < owner.to; at = end_of_statement(file, at))
      among_constraints = declare_statement(owner, at, end_of_statement(file, at), among_constraints);
  }
}

void Names::declare_heading(const Symbol& owner, int end) {
  const Lexed& file = files_[owner.spot.file];
  for (int at = owner.spot.token + 1; at < end; ++at) {
    if (!opens_entry(file, at)) continue;
    const Lexeme& bracket = file[file[at].parent];
    const auto add = [&](Kind kind) { declare(kind, {owner.spot.file, at}, &owner, owner.from, owner.to); };
    if (bracket.parent < 0) {
      add(bracket.text == "<" ? Kind::Constant : Kind::Parameter);
    } else if (bracket.text == "[" && owner.is_entry_point()) {
      add(Kind::Dimension);
    }
  }
}

bool Names::declare_statement(const Symbol& owner, int first, int end, bool among_constraints) {
  const Lexed& file = files_[owner.spot.file];
  const Lexeme& opener = file[first];
  if (opener.role != Role::Word || file.is_in_schedule(first))
    return among_constraints && opener.role == Role::Semicolon;
  const std::string& word = opener.text;
  const auto add = [&](Kind kind, int token, int from, int to) {
    if (file[token].role == Role::Name) declare(kind, {owner.spot.file, token}, &owner, from, to);
  };
  // Adds the name that the word introduces, and the others of its list.
  const auto add_list = [&](Kind kind, int bracket, int from, int to) {
    add(kind, first + 1, from, to);
    for (int at = first + 2; at < end; ++at) {
      if (file[at].parent == bracket && opens_entry(file, at)) add(kind, at, from, to);
    }
  };
  const int block_end = std::max(end, file[opener.parent].partner);
  if (word == "dim" || word == "tune") {
    add_list(word == "dim" ? Kind::Dimension : Kind::Tuned, opener.parent, owner.from, owner.to);
  } else if (word == "const") {
    add(Kind::Constant, first + 1, among_constraints ? owner.from : end, block_end);
  } else if (word == "let" || word == "var") {
    add_list(word == "let" ? Kind::Let : Kind::Var, first + 1, end, block_end);
  } else if (word == "temp") {
    add(Kind::Temp, first + 1, end, block_end);
  } else if (word == "for" && file[first + 2].is(Role::Word, "in")) {
    add(Kind::Let, first + 1, end, file[end - 1].partner);
  }
  return among_constraints && (word == "const" || (opener.kind == Lexeme::Kind::Identifier && word != "temp"));
}

const Symbol& Names::declare(Kind kind, Spot spot, const Symbol* owner, int from, int to) {
  const std::string_view name = files_[spot.file][spot.token].text;
  const std::pair key(name, Spot{spot.file, from});
  // Several places may name one dimension.
  if (const auto first = local_.find(key); kind == Kind::Dimension && first != local_.end()) return *first->second;
  const Symbol& symbol = symbols_[spot] = {kind, spot, name, owner, from, to};
  uses_[spot] = &symbol;
  if (owner != nullptr) {
    local_.emplace(key, &symbol);
  } else if (symbol.is_entry_point()) {
    entry_points_.emplace(name, &symbol);
  } else {
    global_.emplace(name, &symbol);
  }
  return symbol;
}

const Symbol* Names::at(Spot spot) const {
  const auto found = uses_.find(spot);
  return found == uses_.end() ? nullptr : found->second;
}

const Symbol* Names::owner_of(Spot spot) const {
  auto found = owners_.upper_bound(spot);
  if (found == owners_.begin()) return nullptr;
  const Symbol* owner = (--found)->second;
  return owner->spot.file == spot.file && spot.token <= owner->to ? owner : nullptr;
}

const Symbol* Names::look_up(Spot spot, std::string_view name) const {
  const Symbol* owner = owner_of(spot);
  for (auto entry = local_.upper_bound({name, spot}); entry != local_.begin();) {
    const Symbol* symbol = (--entry)->second;
    if (symbol->name != name || symbol->owner != owner) break;
    if (spot.token <= symbol->to) return symbol;
  }
  const auto global = global_.find(name);
  return global == global_.end() ? nullptr : global->second;
}

const Symbol* Names::callee_of(Spot bracket) const {
  const Lexed& file = files_[bracket.file];
  if (file[bracket.token].role != Role::Open || file[bracket.token].text == "[") return nullptr;
  const bool has_settings = file[bracket.token - 1].is(Role::Close, ">");
  const Symbol* callee = at({bracket.file, has_settings ? file[bracket.token].statement : bracket.token - 1});
  return callee != nullptr && (callee->is_entry_point() || callee->kind == Kind::Function) ? callee : nullptr;
}

const Symbol* Names::resolve(Spot spot) const {
  const Lexed& file = files_[spot.file];
  const Lexeme& name = file[spot.token];
  const Lexeme& next = file[spot.token + 1];
  const Symbol* owner = owner_of(spot);
  if (owner == nullptr) return look_up(spot, name.text);
  if (file.is_in_schedule(spot.token)) return resolve_in_schedule(spot, *owner);
  const Lexeme& before = file[spot.token - 1];
  if (before.is(Role::Word, "schedule") ||
      (before.is(Role::Word, "in") && name.text == "range" && next.role == Role::Open))
    return nullptr;

  const bool calls = owner->kind == Kind::Program && name.statement == spot.token && next.role == Role::Open;
  if (const auto [first, last] = entry_points_.equal_range(name.text); calls && next.text != "[" && first != last) {
    const auto own = std::find_if(first, last, [&](const auto& entry) { return entry.second->spot.file == spot.file; });
    return (own != last ? own : first)->second;
  }
  const bool names_argument =
      file[name.parent].role == Role::Open && next.is(Role::Infix, "=") && opens_entry(file, spot.token);
  if (!names_argument) return look_up(spot, name.text);
  const Symbol* callee = callee_of({spot.file, name.parent});
  return callee == nullptr ? nullptr : look_up(callee->spot, name.text);
}

/// A schedule also sees the values of inner blocks.
const Symbol* Names::resolve_in_schedule(Spot spot, const Symbol& owner) const {
  const std::string_view name = files_[spot.file][spot.token].text;
  if (is_choice(files_[spot.file], spot.token)) return nullptr;
  if (const Symbol* symbol = look_up(spot, name)) return symbol;
  const auto inner = local_.lower_bound({name, owner.spot});
  return inner != local_.end() && inner->second->name == name && inner->second->owner == &owner ? inner->second
                                                                                                : nullptr;
}

}  // namespace tkw::editor
