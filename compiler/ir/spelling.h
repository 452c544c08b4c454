#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "compiler/ir/kernel.h"

/// The words of the IR's text, for its printer and its parser. Each table is in the order of its enumeration.
namespace tkw::ir {

using Words = std::span<const std::string_view>;

template <typename Enum>
std::string_view word_of(Words words, Enum value) {
  return words[static_cast<size_t>(value)];
}

template <typename Enum>
std::optional<Enum> find_word(Words words, std::string_view word) {
  const auto found = std::ranges::find(words, word);
  return found == words.end() ? std::nullopt : std::optional(static_cast<Enum>(found - words.begin()));
}

inline constexpr auto kAccessWords = std::to_array<std::string_view>({"in", "out", "inout"});
inline constexpr auto kHomeWords = std::to_array<std::string_view>({"none", "registers", "shared", "flight", "tensor"});
inline constexpr auto kAxisWords = std::to_array<std::string_view>({"register", "lane", "wave", "block", "offset"});
inline constexpr auto kSpecialWords =
    std::to_array<std::string_view>({"none", "cluster", "cluster_count", "rank", "cluster_size", "consumer_group"});
inline constexpr auto kAccuracyWords =
    std::to_array<std::string_view>({"full", "narrowed", "beside_one", "hardware", "unrounded"});
inline constexpr auto kReachWords = std::to_array<std::string_view>({"block", "cluster", "meeting"});
inline constexpr auto kRouteWords =
    std::to_array<std::string_view>({"inward", "across", "outward", "to_products", "from_products"});
inline constexpr auto kFencedWords = std::to_array<std::string_view>({"shared", "global"});
inline constexpr auto kPhaseWords =
    std::to_array<std::string_view>({"checked", "indexed", "bounded", "laid_out", "predicated", "allocated"});
inline constexpr auto kFamilyWords = [] {
  std::array<std::string_view, kFamilies.size()> words;
  std::ranges::transform(kFamilies, words.begin(), &Family::name);
  return words;
}();
inline constexpr auto kMethodWords =
    std::to_array<std::string_view>({"plain", "matrix", "matrix_transposed", "cp_async", "tma"});
inline constexpr auto kDirectiveWords = std::to_array<std::string_view>(
    {"waves", "wave", "place", "copy", "vector", "instruction", "stages", "producer", "delay", "order", "pingpong",
     "unroll", "cluster", "grid", "raster", "accumulate", "choose"});
inline constexpr auto kFormulaWords = std::to_array<std::string_view>(
    {"constant", "extent",   "scalar", "stride", "address", "position",   "symbol", "neg",     "not",    "bit_not",
     "abs",      "sqrt",     "exp",    "log",    "to_real", "to_integer", "add",    "sub",     "mul",    "div",
     "mod",      "ceil_div", "min",    "max",    "pow",     "shl",        "shr",    "bit_and", "bit_or", "bit_xor",
     "eq",       "ne",       "lt",     "le",     "gt",      "ge",         "and",    "or",      "select"});
static_assert(kFormulaWords.size() == static_cast<size_t>(Formula::Kind::Select) + 1);

// The fields of each record, as `field(key, member, its default)`. The text has `key(value)` for each that differs from
// its default, and just `key` for a true flag. A field listed here is both printed and parsed.

template <typename Field>
void fields_of(Attributes& a, const Field& field) {
  field("number", a.number, Number(int64_t{0}));
  field("dims", a.dims, {});
  field("param", a.param, {});
  field("symbol", a.symbol, {});
  field("combiner", a.combiner, Opcode::Add);
  field("reversed", a.reversed, false);
  field("accuracy", a.accuracy, Accuracy::Full);
  field("unlikely", a.unlikely, false);
  field("cold", a.cold, false);
  field("text", a.text, {});
  field("results", a.assembly.results, {});
  field("pack", a.assembly.pack, 1);
  field("function", a.function.steps, {});
  field("gives", a.function.results, {});
  field("sources", a.sources, {});
  field("special", a.special, Special::None);
  field("argument", a.argument, 0);
  field("in_flight", a.in_flight, 0);
  field("reach", a.reach, Reach::Block);
  field("fenced", a.fenced, FencedMemory::Shared);
  field("family", a.product.shape.family, MmaFamily::Fma);
  field("shape", a.product.shape, {a.product.shape.family});
  field("m", a.product.m, {});
  field("n", a.product.n, {});
  field("k", a.product.k, {});
  field("m_waves", a.product.m_waves, 1);
  field("n_waves", a.product.n_waves, 1);
  field("partial_terms", a.product.partial_terms, 0);
  field("checks_result", a.product.checks_result, false);
  field("scale_block", a.product.scale_block, 0);
  field("method", a.transfer.method, Transfer::Method::Plain);
  field("along", a.transfer.dim, {});
  field("vector", a.transfer.vector, 1);
  field("ragged", a.transfer.ragged, false);
  field("shifted", a.transfer.shifted, false);
  field("multicast", a.transfer.multicast, false);
  field("reads_on", a.transfer.reads_on, false);
  field("remote", a.remote, false);
  field("combines", a.combines, false);
  field("batch", a.transfer.batch, 0);
  field("phase", a.transfer.phase, 0);
  field("slides", a.transfer.slides, {});
  field("box", a.transfer.box, {});
  field("axes", a.transfer.axes, {});
  field("sides", a.transfer.sides, {});
  field("steps", a.transfer.steps, {});
  field("layout", a.layout, {});
  field("buffer", a.buffer, {});
  field("channel", a.channel, {});
}

template <typename Field>
void fields_of(Parameter& p, const Field& field) {
  field("access", p.access, Access::In);
  field("subscripted", p.subscripted, false);
  field("default", p.value, {});
  field("optional", p.optional, false);
  field("list", p.is_list, false);
}

template <typename Field>
void fields_of(Symbol& s, const Field& field) {
  field("domain", s.domain, {});
  field("unproved", s.unproved, false);
}

template <typename Field>
void fields_of(Dim& d, const Field& field) {
  field("extent", d.extent, {});
  field("ragged", d.ragged, false);
  field("like", d.twin_of, {});
  field("split", d.split, false);
  field("split_by", d.split_by, {});
  field("split_into", d.split_into, {});
  field("stepped", d.stepped, false);
  field("step_by", d.step_by, {});
  field("wave_by", d.wave_by, {});
  field("derived_step", d.derived_step, {});
  field("invariant", d.invariant, false);
  field("size", d.size, 0);
  field("padded", d.padded, 0);
}

template <typename Field>
void fields_of(Directive& d, const Field& field) {
  field("target", d.target, {});
  field("names", d.names, {});
  field("dims", d.dims, {});
  field("sizes", d.sizes, {});
  field("amount", d.amount, {});
  field("word", d.word, {});
}

template <typename Field>
void fields_of(Buffer& b, const Field& field) {
  field("name", b.name, {});
  field("bytes", b.bytes, 0);
  field("alignment", b.alignment, 16);
  field("offset", b.offset, -1);
}

template <typename Field>
void fields_of(Channel& c, const Field& field) {
  field("depth", c.depth, 1);
  field("tiles", c.tiles, {});
  field("barriers", c.barriers, {});
  field("route", c.route, Channel::Route::Inward);
  field("tma_bytes", c.tma_bytes, 0);
  field("multicast", c.multicast, false);
  field("warms", c.warms, false);
  field("read_by_products", c.read_by_products, false);
  field("only_by_products", c.only_by_products, false);
  field("first_column", c.first_column, 0);
  field("columns", c.columns, 0);
}

template <typename Field>
void fields_of(Team& t, const Field& field) {
  field("waves", t.waves, 0);
  field("consumer_groups", t.consumer_groups, 1);
  field("producer_waves", t.producer_waves, 0);
  field("producers", t.producers, 1);
  field("has_issuer", t.has_issuer, false);
  field("packed", t.packed, 1);
  field("blocks", t.blocks, 1);
  field("neighbours", t.neighbours, 1);
  field("paired", t.paired, false);
  field("persistent", t.persistent, false);
  field("registers", t.registers, 0);
  field("producer_registers", t.producer_registers, 0);
  field("together", t.together, 1);
  field("shared_bytes", t.shared_bytes, 0);
  field("tensor_columns", t.tensor_columns, 0);
  field("tensor_address", t.tensor_address, {});
  field("clusters", t.clusters, {});
  field("cluster_size", t.cluster_size, {});
  field("tile_registers", t.tile_registers, 0);
  field("clustered", t.clustered, {});
  field("banded", t.banded, {});
  field("band", t.band, 0);
  field("reversed", t.reversed, {});
}

template <typename Field>
void fields_of(Progress& p, const Field& field) {
  field("after", p.after, {});
  field("phase", p.phase, Phase::Checked);
  field("variant", p.variant, 0);
}

inline Words words_for(Reach /*tag*/) { return kReachWords; }
inline Words words_for(FencedMemory /*tag*/) { return kFencedWords; }
inline Words words_for(Channel::Route /*tag*/) { return kRouteWords; }
inline Words words_for(Phase /*tag*/) { return kPhaseWords; }
inline Words words_for(Access /*tag*/) { return kAccessWords; }
inline Words words_for(Accuracy /*tag*/) { return kAccuracyWords; }
inline Words words_for(Home /*tag*/) { return kHomeWords; }
inline Words words_for(Special /*tag*/) { return kSpecialWords; }
inline Words words_for(MmaFamily /*tag*/) { return kFamilyWords; }
inline Words words_for(Transfer::Method /*tag*/) { return kMethodWords; }
inline Words words_for(Directive::Kind /*tag*/) { return kDirectiveWords; }

}  // namespace tkw::ir
