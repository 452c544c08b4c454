#include "compiler/syntax/parser.h"

#include "compiler/support/diagnostic_kinds.h"
#include "compiler/syntax/expression_parser.h"
#include "compiler/syntax/schedule_parser.h"
#include "compiler/syntax/statement_parser.h"

namespace tkw::syntax {
namespace {

Cut parse_cut(Cursor& cursor, Cut::Level level) {
  Cut cut{level, cursor.name("a dimension")};
  if (level == Cut::Level::Wave && !cursor.at("by")) cursor.fail_expected("`by`");
  if (cursor.accept("by")) {
    cut.by = parse_expression(cursor);
  } else if (level == Cut::Level::Workgroup && cursor.accept("into")) {
    cut.into = parse_expression(cursor);
  }
  return cut;
}

Tune parse_tune(Cursor& cursor) {
  Tune tune{cursor.name("a name")};
  cursor.expect("in");
  if (cursor.accept("{")) {
    cursor.list("}", [&] { tune.values.push_back(parse_expression(cursor)); });
    return tune;
  }
  if (cursor.at("[")) cursor.fail_expected("a domain", "write `{64, 128}` or `2..5`");
  tune.is_range = true;
  tune.values.push_back(parse_expression(cursor));
  cursor.expect("..");
  tune.values.push_back(parse_expression(cursor));
  return tune;
}

DimDefinition parse_dim(Cursor& cursor) {
  DimDefinition dim{cursor.name("a dimension")};
  if (cursor.accept("like")) {
    dim.original = cursor.name("a dimension");
    return dim;
  }
  if (!cursor.accept("=")) cursor.fail_expected("`=` or `like`");
  dim.extent = parse_expression(cursor);
  if (cursor.accept("upto")) dim.limit = parse_expression(cursor);
  return dim;
}

void parse_constraint(Cursor& cursor, Kernel& kernel) {
  const std::string& keyword = cursor.next().text;
  do {
    if (keyword == "workgroup") kernel.cuts.push_back(parse_cut(cursor, Cut::Level::Workgroup));
    if (keyword == "tile") kernel.cuts.push_back(parse_cut(cursor, Cut::Level::Tile));
    if (keyword == "wave") kernel.cuts.push_back(parse_cut(cursor, Cut::Level::Wave));
    if (keyword == "tune") kernel.tunes.push_back(parse_tune(cursor));
    if (keyword == "dim") kernel.dims.push_back(parse_dim(cursor));
    if (keyword == "invariant") kernel.invariants.push_back(cursor.name("a dimension"));
    if (keyword == "require") kernel.requirements.push_back(parse_expression(cursor));
    if (keyword == "assume") kernel.assumptions.push_back(parse_expression(cursor));
  } while (cursor.accept(",") && !cursor.at(";"));
  cursor.expect(";");
}

Param parse_param(Cursor& cursor) {
  Param param;
  if (!cursor.at(":", 1) && (cursor.at("out") || cursor.at("inout"))) {
    param.access = cursor.next().text == "out" ? Access::Out : Access::InOut;
  }
  param.name = cursor.name("a parameter");
  if (!cursor.accept(":")) cursor.fail_expected("`:`", "a parameter has a type, as in `x: f32[M, N]`");
  param.is_list = cursor.at("list") && (cursor.at(Token::Kind::Type, 1) || cursor.at(Token::Kind::Identifier, 1));
  if (param.is_list) cursor.next();
  param.type = parse_type(cursor);
  if (cursor.accept("=")) param.value = parse_expression(cursor);
  return param;
}

void parse_kernel_body(Cursor& cursor, Kernel& kernel) {
  bool began = false;
  bool ended = false;
  cursor.expect("{");
  parse_entries(cursor, [&] {
    if (at_schedule(cursor)) {
      began = ended = true;
      parse_schedule(cursor, kernel.schedule);
    } else if (std::exchange(ended, false)) {
      cursor.fail(Diag::MisplacedConstruct, cursor.peek().loc, "this follows the `schedule`",
                  "a `schedule` is the last block of a kernel");
    } else if (!began && at_constraint(cursor)) {
      parse_constraint(cursor, kernel);
    } else if (!began && cursor.accept("const")) {
      kernel.constants.push_back(parse_constant(cursor));
    } else {
      kernel.body.push_back(parse_statement(cursor));
      began = true;
    }
  });
}

Kernel parse_kernel(Cursor& cursor) {
  const Scoped in_program(cursor.in_program, cursor.next().text == "program");
  Kernel kernel{cursor.name(cursor.in_program ? "the program's name" : "the kernel's name"), cursor.in_program};
  if (cursor.accept("<")) {
    cursor.list(">", [&] {
      Constant& constant = kernel.constants.emplace_back(Constant{cursor.name("a name")});
      if (!cursor.accept("=")) cursor.fail_expected("`=`", "give a default, as in `<T = bf16>`");
      constant.value = parse_sum(cursor);
    });
  }
  kernel.settings = kernel.constants.size();
  cursor.expect("(");
  cursor.list(")", [&] { kernel.params.push_back(parse_param(cursor)); });
  parse_kernel_body(cursor, kernel);
  return kernel;
}

Function parse_function(Cursor& cursor) {
  Function function{cursor.name("the function's name")};
  cursor.expect("(");
  cursor.list(")", [&] {
    function.params.push_back(cursor.name("a parameter"));
    if (cursor.at(":")) cursor.fail_expected("`,` or `)`", "a `fn` is generic, so its parameters have no types");
    if (cursor.accept("=")) {
      function.defaults.push_back(parse_expression(cursor));
    } else if (!function.defaults.empty()) {
      cursor.fail_expected("`=`", "the parameters that have defaults come last");
    }
  });
  function.body = parse_block(cursor);
  return function;
}

void parse_declaration(Cursor& cursor, File& file) {
  if (cursor.at("kernel") || cursor.at("program")) {
    file.kernels.push_back(parse_kernel(cursor));
  } else if (cursor.accept("fn")) {
    file.functions.push_back(parse_function(cursor));
  } else if (cursor.accept("const")) {
    file.constants.push_back(parse_constant(cursor));
  } else if (cursor.accept("import")) {
    if (!cursor.at(Token::Kind::String)) cursor.fail_expected("a path in quotes", "write `import \"file.tkw\";`");
    const Token& path = cursor.next();
    file.imports.push_back({path.text, path.loc});
    cursor.expect(";");
  } else if (cursor.at("def") || cursor.at("@")) {
    cursor.fail(Diag::ForeignSyntax, cursor.peek().loc, "this looks like Python",
                "a kernel starts as in `kernel add(x: f32[N], out y: f32[N]) {`");
  } else if (!cursor.accept(";")) {
    cursor.fail_expected("`kernel`, `program`, `fn`, `const` or `import`");
  }
}

}  // namespace

File parse_file(FileId id, Diagnostics& diagnostics) {
  Cursor cursor(id, diagnostics);
  File file;
  while (!cursor.at(Token::Kind::End)) {
    try {
      parse_declaration(cursor, file);
    } catch (const SyntaxError&) {
      while (!cursor.at_declaration()) cursor.next();
    }
  }
  return file;
}

std::optional<Expr> parse_lone_expression(FileId file, Diagnostics& diagnostics) {
  Cursor cursor(file, diagnostics);
  try {
    Expr expr = parse_expression(cursor);
    if (!cursor.at(Token::Kind::End)) cursor.fail_expected("the end of the value");
    return expr;
  } catch (const SyntaxError&) {
    return std::nullopt;
  }
}

}  // namespace tkw::syntax
