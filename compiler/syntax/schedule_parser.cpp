#include "compiler/syntax/schedule_parser.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>

#include "compiler/support/diagnostic_kinds.h"
#include "compiler/support/spelling.h"
#include "compiler/syntax/expression_parser.h"
#include "compiler/syntax/statement_parser.h"

namespace tkw::syntax {
namespace {

class DirectiveParser {
 public:
  DirectiveParser(Cursor& cursor, Directive& directive) : cursor_(cursor), directive_(directive) {}

  void parse() {
    using P = DirectiveParser;
    struct Form {
      std::string_view keyword;
      void (*parse)(P&);
    };
    static constexpr auto kForms = std::to_array<Form>({
        {"waves", [](P& p) { p.number(); }},
        {"wave", [](P& p) { p.name().then(":").cuts(); }},
        {"place", [](P& p) { p.name().then("in").word({"registers", "shared"}); }},
        {"copy", [](P& p) { p.name().then("with").word({"tma", "cp_async", "load"}); }},
        {"vector", [](P& p) { p.name().then("by").number(); }},
        {"instruction", [](P& p) { p.name().then("=").instruction(); }},
        {"stages", [](P& p) { p.dim().then("=").number(); }},
        {"producer", [](P& p) { p.word({"on", "off"}); }},
        {"delay", [](P& p) { p.name().then("by").number(); }},
        {"order", [](P& p) { p.names(); }},
        {"pingpong", [](P& p) { p.at("tiles") || p.at("off") ? p.word({"tiles", "off"}) : p.dim(); }},
        {"unroll", [](P& p) { p.dim().then("by").number(); }},
        {"cluster", [](P& p) { p.dim().then("by").number(); }},
        {"grid", [](P& p) { p.word({"persistent", "plain"}); }},
        {"raster", [](P& p) { p.dim().at("reversed") ? p.word({"reversed"}) : p.then("by").number(); }},
        {"accumulate", [](P& p) { p.name().word({"fast"}); }},
        {"choose", [](P& p) { p.choice().then("=").number(); }},
    });
    static constexpr auto kProgramForms = std::to_array<Form>({
        {"join", [](P& p) { p.word({"on", "off"}); }},
        {"overlap", [](P& p) { p.word({"on", "off"}); }},
    });
    const Name& keyword = directive_.keyword = cursor_.name("a directive");
    std::vector<std::string_view> known;
    for (const Form& form : cursor_.in_program ? std::span<const Form>(kProgramForms) : kForms) {
      if (form.keyword == keyword.text) return form.parse(*this);
      known.push_back(form.keyword);
    }
    cursor_.fail(Diag::BadDirective, keyword.loc,
                 fmt::format("{} no directive `{}`", cursor_.in_program ? "a program has" : "there is", keyword.text),
                 suggest(keyword.text, known));
  }

 private:
  bool at(std::string_view text) const { return cursor_.at(text); }

  DirectiveParser& then(std::string_view text) {
    cursor_.expect(text);
    return *this;
  }

  DirectiveParser& name() {
    directive_.names.push_back(cursor_.name("a name"));
    return *this;
  }

  DirectiveParser& dim() {
    directive_.dims.push_back(cursor_.name("a dimension"));
    return *this;
  }

  DirectiveParser& number() {
    directive_.numbers.push_back(parse_expression(cursor_));
    return *this;
  }

  DirectiveParser& word(std::initializer_list<std::string_view> choices) {
    if (std::ranges::none_of(choices, [&](std::string_view choice) { return at(choice); })) {
      cursor_.fail_expected(fmt::format("`{}`", fmt::join(choices.begin(), choices.end(), "` or `")));
    }
    directive_.word = cursor_.name("a word");
    return *this;
  }

  DirectiveParser& choice() {
    directive_.word = cursor_.name("a `tune` symbol or a choice");
    return *this;
  }

  void names() {
    do name();
    while (cursor_.accept(",") && !at(";"));
  }

  void cuts() {
    do dim().then("by").number();
    while (cursor_.accept(",") && !at(";"));
  }

  void instruction() {
    directive_.word = cursor_.name("an instruction");
    while (cursor_.accept(".")) directive_.word.text += "." + cursor_.name("a shape, such as `m16n8k16`").text;
  }

  Cursor& cursor_;
  Directive& directive_;
};

}  // namespace

void parse_schedule(Cursor& cursor, std::vector<Directive>& schedule) {
  cursor.expect("schedule");
  std::optional<Name> target;
  if (!cursor.at("{")) target = cursor.name("a target");
  cursor.expect("{");
  parse_entries(cursor, [&] {
    Directive directive{.target = target};
    DirectiveParser(cursor, directive).parse();
    cursor.expect(";");
    schedule.push_back(std::move(directive));
  });
}

}  // namespace tkw::syntax
