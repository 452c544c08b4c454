#include "compiler/sema/tuning/messages.h"

#include <algorithm>

#include "compiler/ir/printer.h"

namespace tkw::sema {
namespace {

constexpr std::string_view kVerdict = "so the tuner would pick this result";

/// How the language spells a reduction, its scan, and the folding of either into a `var`.
struct Spelling {
  Opcode combiner;
  std::string_view reduction;
  std::string_view scan;
  std::string_view start;
  std::string_view fold;  ///< Of `{}` into `v`.
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {Opcode::Add, "sum", "cumsum", "0", "v + {}"},
    {Opcode::Mul, "prod", "cumprod", "1", "v * {}"},
    {Opcode::Max, "amax", "cummax", "-inf", "max(v, {})"},
    {Opcode::Min, "amin", "", "inf", "min(v, {})"},
    {Opcode::Or, "any", "", "false", "v || {}"},
    {Opcode::And, "all", "", "true", "v && {}"},
});

}  // namespace

std::string TuningMessages::cut(DimId dim) const {
  const std::string& name = kernel_[dim].name;
  return cuts_.counts.contains(dim) ? fmt::format("workgroups split `{}` by a `tune` symbol", name)
                                    : fmt::format("`{}` is stepped by a `tune` symbol", name);
}

/// How to extend `op` from one step of the loop over `dim` to all of them.
std::string TuningMessages::completion(const ir::Op& op, DimId dim) const {
  const std::string& name = kernel_[dim].name;
  const Spelling& words = *std::ranges::find(kSpellings, op.attributes.combiner, &Spelling::combiner);
  const auto folded = [&](std::string_view function) {
    return fmt::format(fmt::runtime(words.fold), fmt::format("{}(x, {})", function, name));
  };
  Type type = kernel_.type(op.result());
  for (const DimId other : type.dims) {
    if (kernel_.original(other) == dim) type.dims = type.dims - DimSet{other};
  }
  const bool is_infinite = words.start.ends_with("inf") && !is_float(type.element);
  const std::string start =
      is_infinite ? to_string(ir::identity_of(words.combiner, type.element)) : std::string(words.start);
  const std::string opening = fmt::format("var v: {} = {}; for {}", ir::to_string(kernel_, type), start, name);
  switch (op.code) {
    case Opcode::Scan:
      return fmt::format("carry the earlier steps: `{} {{ y = {}; v = {}; }}`", opening, folded(words.scan),
                         folded(words.reduction));
    case Opcode::Reduce:
      return fmt::format("fold the steps, and write after the loop: `{} {{ v = {}; }} y = v;`", opening,
                         folded(words.reduction));
    case Opcode::Mma:
      return fmt::format("fold the steps, and write after the loop: `{} {{ v = mma(a, b, v); }} y = v;`", opening);
    case Opcode::ArgReduce:
      return fmt::format(
          "keep the best so far in `var`s, and write after the loop: "
          "`for {0} {{ at = arg{1}(x, {0}) if {2}(x, {0}) {3} v; v = {4}; }} y = at;`",
          name, words.reduction.substr(1), words.reduction, words.combiner == Opcode::Max ? '>' : '<',
          folded(words.reduction));
    case Opcode::TopK:
      return fmt::format(
          "go on from the best so far, and write after the loop: `for {0} {{ (v, at) = topk(x, {0}, J, v, at); }} y = "
          "v;`",
          name);
    case Opcode::ReduceWith:
    case Opcode::ScanWith:
      return fmt::format(
          "start each step from the total of the earlier ones: "
          "`for {0} {{ y = scan(f, x, {0}, v); v = reduce(f, x, {0}, v); }}`",
          name);
    case Opcode::Load: return "write to another tensor, or carry a scan in a `var`";
    default: return fmt::format("subscript the tensor instead of its tile, as in `x[{0}: @{0} - 1]`", name);
  }
}

void TuningMessages::partial(ValueId cause, Mark mark, DimId dim, const Diagnostic::Note& note) const {
  const ir::Op& op = kernel_.def(cause);
  if (mark == Mark::Size) {
    const std::string& symbol = kernel_.symbols[op.attributes.symbol].name;
    return context_.report(Diag::TunedValue, op.loc, fmt::format("`{}` is a `tune` symbol, {}", symbol, kVerdict),
                           fmt::format("compute with extents and positions, or make it a constant: `const {} = {};`",
                                       symbol, kernel_.symbols[op.attributes.symbol].domain.front()),
                           {note});
  }
  const std::string& name = kernel_[dim].name;
  std::string remedy;
  if (mark == Mark::Place) {
    remedy = fmt::format("use the positions `@{0}`, as in `@{0} / 128` for blocks of a fixed size", name);
  } else if (cuts_.shares.contains(dim)) {
    remedy = fmt::format("{1}, or combine the parts with `atomic`, or subscript the write with `group({0})`", name,
                         kernel_[dim].stepped ? fmt::format("let one workgroup step through all of `{}`", name)
                                              : fmt::format("step through it with `tile {0}` and `for {0}`", name));
  } else if (mark == Mark::Past) {
    remedy = fmt::format(
        "`{1}` has only the steps so far: use it after the loop, in a second `for {0}` if need be, or "
        "complete it with a scan, as in `{1} + cumsum(x, {0})`",
        name, op.code == Opcode::Load ? kernel_[op.attributes.param].name : kernel_[cause].name);
  } else {
    const bool pairs = mark == Mark::Order && !is_scan(op.code) && op.code != Opcode::Gather &&
                       (is_leaf(op.code) || is_elementwise(op.code) || is_across_tile(op.code));
    remedy = pairs ? "a twin reaches only this step's positions: add those of the earlier steps, from a `var`"
                   : completion(op, dim);
  }
  context_.report(mark == Mark::Place ? Diag::TunedValue : Diag::TunedReduction, op.loc,
                  fmt::format("{}, {}", cut(dim), kVerdict), std::move(remedy), {note});
}

void TuningMessages::bad_fold(SourceLoc loc, std::string_view name, const Fold& fold, DimId dim) const {
  const std::string& along = kernel_[dim].name;
  std::string_view fault = "changes once for each tile";
  std::string remedy = fmt::format("count positions, with the extent `{0}` or as in `sum(i32(c), {0})`", along);
  if (fold.kind == Fold::Kind::Broken) {
    fault = "combines values that differ with the tiles";
    remedy = fmt::format(
        "combine a reduction by its own operation, as in `v += sum(x, {0})` or "
        "`v = max(v, amax(x, {0}))`, and apply anything else to the whole",
        along);
  } else if (fold.kind == Fold::Kind::Skewed) {
    fault = "combines terms that depend on their tile";
    remedy = fmt::format(
        "find what they depend on in an earlier `for {0}`, or rescale the earlier terms, as in "
        "`v = v * exp(top - new_top) + sum(exp(x - new_top), {0})`",
        along);
  }
  context_.report(Diag::TunedReduction, loc, fmt::format("{} and `{}` {}, {}", cut(dim), name, fault, kVerdict),
                  std::move(remedy));
}

void TuningMessages::paired_write(SourceLoc loc, DimId dim) const {
  context_.report(Diag::TunedReduction, loc,
                  fmt::format("{} and this writes only the pairs within a tile, {}", cut(dim), kVerdict),
                  "step through a second dimension of the same extent in place of the twin");
}

}  // namespace tkw::sema
