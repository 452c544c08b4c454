#include "compiler/explain/directives.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/products.h"
#include "compiler/explain/words.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/spelling.h"

namespace tkw::explain {
namespace {

using Kind = Directive::Kind;

class Describer {
 public:
  explicit Describer(const Kernel& kernel) : kernel_(kernel), structure_(kernel) {}

  std::vector<Directive> run() {
    for (const OpId id : structure_.ops()) {
      if (is_access(kernel_[id].code)) access(kernel_[id]);
    }
    const Team& team = kernel_.team;
    add({.kind = Kind::Waves, .amount = Formula::integer(int64_t{team.waves} * team.consumer_groups)});
    if (team.consumer_groups > 1) add({.kind = Kind::Pingpong, .word = "tiles"});
    for (const OpId id : structure_.ops()) {
      if (analysis::on_tensor_cores(kernel_[id])) product(kernel_[id]);
    }
    if (kernel_.channels.size() > 0) add({.kind = Kind::Producer, .word = team.producer_waves > 0 ? "on" : "off"});
    for (const OpId id : structure_.ops()) {
      const OpId loop = structure_.loop_of(id);
      if (loop && !kernel_[loop].attributes.dims.empty()) in_loop(kernel_[id], loop);
    }
    if (team.producer_waves > 0) add({.kind = Kind::Pingpong, .word = "off"});
    if (team.clustered)
      add({.kind = Kind::Cluster, .dims = {team.clustered}, .amount = Formula::integer(team.neighbours)});
    add({.kind = Kind::Grid, .word = team.persistent ? "persistent" : "plain"});
    if (team.banded) add({.kind = Kind::Raster, .dims = {team.banded}, .amount = Formula::integer(team.band)});
    for (const DimId dim : team.reversed) add({.kind = Kind::Raster, .dims = {dim}, .word = "reversed"});
    return std::move(all_);
  }

 private:
  void add(Directive directive) {
    if (std::ranges::none_of(all_, [&](const Directive& other) { return compete(directive, other); }))
      all_.push_back(std::move(directive));
  }

  void access(const Op& op) {
    const Transfer& transfer = op.attributes.transfer;
    const std::string& tensor = kernel_[op.attributes.param].name;
    if (transfer.method != Transfer::Method::Plain) {
      add({.kind = Kind::Copy, .names = {tensor}, .word = std::string(word_of(kMethodWords, transfer.method))});
    } else if (transfer.vector > 1) {
      add({.kind = Kind::Vector, .names = {tensor}, .amount = Formula::integer(transfer.vector)});
    }
  }

  void product(const Op& op) {
    const std::string name = name_of_product(kernel_, structure_, op);
    if (name.empty()) return;
    const Product& product = op.attributes.product;
    add({.kind = Kind::Wave,
         .names = {name},
         .dims = {product.m, product.n},
         .sizes = {Formula::integer(kernel_[product.m].padded / product.m_waves),
                   Formula::integer(kernel_[product.n].padded / product.n_waves)}});
    add({.kind = Kind::Instruction, .names = {name}, .word = instruction_of(op)});
  }

  void in_loop(const Op& op, OpId loop) {
    const DimId dim = kernel_[loop].attributes.dims.back();
    if (op.code == Opcode::TakeTurn) add({.kind = Kind::Pingpong, .dims = {dim}});
    if (op.code == Opcode::Wait && !kernel_.channels[op.attributes.channel].tiles.empty())
      add({.kind = Kind::Stages,
           .dims = {dim},
           .amount = Formula::integer(kernel_.channels[op.attributes.channel].depth)});
    // A product whose A operand is carried multiplies what the step before made.
    if (analysis::is_async_product(op) && kernel_[op.operands[0]].def == loop) {
      const std::string name = name_of_product(kernel_, structure_, op);
      if (!name.empty()) add({.kind = Kind::Delay, .names = {name}, .amount = Formula::integer(1)});
    }
  }

  const Kernel& kernel_;
  Structure structure_;
  std::vector<Directive> all_;
};

std::string operands_of(const Kernel& kernel, const Directive& directive) {
  const std::string subject = !directive.names.empty()  ? joined(directive.names)
                              : !directive.dims.empty() ? kernel[directive.dims[0]].name
                                                        : "";
  const std::string value = directive.amount ? ir::to_string(kernel, *directive.amount) : directive.word;
  switch (directive.kind) {
    case Kind::Wave: {
      std::vector<std::string> cuts;
      for (size_t i = 0; i < directive.dims.size(); ++i)
        cuts.push_back(
            fmt::format("{} by {}", kernel[directive.dims[i]].name, ir::to_string(kernel, directive.sizes[i])));
      return subject + ": " + joined(cuts);
    }
    case Kind::Place: return subject + " in " + value;
    case Kind::Copy: return subject + " with " + value;
    case Kind::Instruction:
    case Kind::Stages: return subject + " = " + value;
    case Kind::Choose: return directive.word + " = " + value;
    default:
      return subject.empty() || value.empty() ? subject + value : subject + (directive.amount ? " by " : " ") + value;
  }
}

}  // namespace

std::vector<Directive> directives_of(const Kernel& kernel) { return Describer(kernel).run(); }

bool compete(const Directive& a, const Directive& b) {
  if (a.kind != b.kind || a.names != b.names) return false;
  if (a.kind == Kind::Choose) return a.word == b.word;
  if (a.kind == Kind::Raster) return a.dims == b.dims && a.word == b.word;
  return a.kind != Kind::Stages || a.dims == b.dims;
}

std::string to_string(const Kernel& kernel, const Directive& directive) {
  return fmt::format("{} {};", word_of(kDirectiveWords, directive.kind), operands_of(kernel, directive));
}

}  // namespace tkw::explain
