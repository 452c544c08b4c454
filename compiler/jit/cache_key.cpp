#include "compiler/jit/cache_key.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <link.h>

#include <algorithm>
#include <span>

#include "compiler/ir/printer.h"
#include "compiler/support/arithmetic.h"

namespace tkw {
namespace {

std::string build_id_in(std::span<const unsigned char> notes, int64_t alignment) {
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(notes.data());
    const int64_t start = round_up(static_cast<int64_t>(sizeof note) + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID)
      return fmt::format("{:02x}", fmt::join(notes.subspan(start, note.n_descsz), ""));
    notes = notes.subspan(std::min<size_t>(round_up(start + note.n_descsz, alignment), notes.size()));
  }
  return "";
}

/// A visitor of loaded objects, which stops at the one that holds its own code.
int find_build_id(dl_phdr_info* object, size_t /*size*/, void* id) {
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const uintptr_t here = reinterpret_cast<uintptr_t>(&find_build_id) - object->dlpi_addr;
  const auto holds_here = [&](const auto& s) { return s.p_type == PT_LOAD && here - s.p_vaddr < s.p_memsz; };
  if (std::ranges::none_of(segments, holds_here)) return 0;
  for (const auto& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const auto* notes = reinterpret_cast<const unsigned char*>(object->dlpi_addr + segment.p_vaddr);
    *static_cast<std::string*>(id) += build_id_in({notes, segment.p_memsz}, segment.p_align == 8 ? 8 : 4);
  }
  return 1;
}

std::string describe(const ir::Facts& facts) {
  // These bindings name every field, so a new one cannot be left out of the key unnoticed.
  const auto& [tensors, extents] = facts;
  std::string text;
  for (const auto& [param, tensor] : tensors) {
    const auto& [contiguous, address, strides, mappable, packed] = tensor;
    text += fmt::format("tensor {} {} {} {} {}%{}", param.index, contiguous.value_or(-1), packed.value_or(-1), mappable,
                        address.residue, address.modulus);
    for (const auto& [modulus, residue] : strides) text += fmt::format(" {}%{}", residue, modulus);
    text += '\n';
  }
  for (const auto& [dim, extent] : extents) {
    const auto& [least, most, divisor] = extent;
    text += fmt::format("extent {} {} {} {}\n", dim.index, least, most, divisor);
  }
  return text;
}

}  // namespace

std::optional<std::string> cache_key(const Compilation& compilation, const ir::Kernel& kernel, const ir::Facts& facts,
                                     const CodeOptions& options) {
  std::string build;
  dl_iterate_phdr(find_build_id, &build);
  if (build.empty()) return std::nullopt;
  // The IR shows every -D. The sources add the locations, which assertions and line information carry into the code.
  std::string key = fmt::format("build {}\ntarget {}\nlines {}\n{}{}", build, options.target, options.line_info,
                                describe(facts), ir::print(kernel));
  if (const std::optional<int> stage = compilation.job_for(kernel, {}).stage) key += fmt::format("stage {}\n", *stage);
  for (const auto& [name, value] : compilation.pins()) key += fmt::format("pin {} {}\n", name, value);
  const Sources& sources = compilation.diagnostics().sources;
  for (const FileId file : sources.ids()) {
    key += fmt::format("file {} {}\n{}", sources.path(file), sources.text(file).size(), sources.text(file));
  }
  return key;
}

}  // namespace tkw
