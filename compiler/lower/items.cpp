#include "compiler/lower/items.h"

#include <cstdint>
#include <variant>

#include "runtime/module/entry_layout.h"

namespace tkw::lower {
namespace {

Word element_address(Code& code, Word array, Word index, int element_bytes) {
  Word offset = code.CreateNUWMul(index, code.i32(element_bytes));
  return code.CreateInBoundsPtrAdd(array, code.CreateZExt(offset, code.getInt64Ty()));
}

/// As invariant, so that LLVM merges repeated reads across the inline PTX between them.
Word read_parameter(Code& code, llvm::Type* type, Word address) {
  llvm::LoadInst* load = code.CreateLoad(type, address);
  load->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(code.getContext(), {}));
  return load;
}

}  // namespace

Item find_item(Entry& entry, const Signature& signature, const Variant& variant) {
  Code& code = entry.code;
  Word starts = entry.function.getArg(variant.arguments.size());
  const auto start_of = [&](Word item, int later) -> Word {
    Word address = element_address(code, starts, item, sizeof(uint32_t));
    return read_parameter(code, code.getInt32Ty(), code.CreateConstInBoundsGEP1_32(code.getInt32Ty(), address, later));
  };
  const bool is_clustered = variant.cluster_size.as_integer() != 1;
  Word cluster = code.special_register(is_clustered ? "clusterid.x" : "ctaid.x", kMostBlocks);

  // A binary search for the last item that starts no later.
  Word item = code.i32(0);
  for (int left = variant.items; left > 1; left -= left / 2) {
    Word is_reached = code.CreateICmpULE(start_of(item, left / 2), cluster);
    item = code.CreateSelect(is_reached, code.CreateNUWAdd(item, code.i32(left / 2)), item);
  }

  const auto argument = [&entry, &signature, &variant, item](int index) -> Word {
    Word parameter = entry.function.getArg(index);
    const EntryArgument& wanted = variant.arguments[index];
    if (!is_per_item(signature, wanted)) return parameter;
    Word address = element_address(entry.code, parameter, item, argument_bytes(signature, wanted));
    if (std::holds_alternative<TensorMapSpec>(wanted)) return address;
    return read_parameter(entry.code, entry.code.getInt64Ty(), address);
  };
  Word start = start_of(item, 0);
  return {code.CreateNUWSub(cluster, start), code.CreateNUWSub(start_of(item, 1), start), argument};
}

}  // namespace tkw::lower
