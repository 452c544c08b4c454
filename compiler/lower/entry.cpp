#include "compiler/lower/entry.h"

#include <llvm/IR/Module.h>

#include <map>

#include "compiler/analysis/effects.h"
#include "compiler/lower/atomics.h"
#include "compiler/lower/line_info.h"
#include "compiler/lower/neighbourhood.h"
#include "compiler/lower/ptxas.h"
#include "compiler/lower/term_masks.h"
#include "runtime/module/entry_layout.h"

namespace tkw::lower {
namespace {

constexpr unsigned kSharedSpace = 3;

/// A parameter that the body takes the address of.
struct Array {
  int element_bytes = 0;
  int length = 0;
};

llvm::Function* declare_entry(llvm::Module& module, const Signature& signature, const Variant& variant) {
  llvm::LLVMContext& context = module.getContext();
  std::vector<llvm::Type*> types;
  std::map<size_t, Array> arrays;
  const auto add_array = [&](Array array) {
    arrays[types.size()] = array;
    types.push_back(llvm::PointerType::get(context, 0));
  };
  for (const EntryArgument& argument : variant.arguments) {
    const int bytes = argument_bytes(signature, argument);
    if (is_per_item(signature, argument)) {
      add_array({bytes, variant.items});
    } else if (std::holds_alternative<TensorMapSpec>(argument)) {
      add_array({bytes, 1});
    } else {
      types.push_back(llvm::Type::getIntNTy(context, 8 * bytes));
    }
  }
  if (variant.items > 0) add_array({sizeof(uint32_t), variant.items + 1});
  auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(context), types, false);
  llvm::Function* entry = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, variant.entry, module);
  entry->setCallingConv(llvm::CallingConv::PTX_Kernel);
  entry->setConvergent();
  entry->setDoesNotThrow();
  for (const auto& [index, array] : arrays) {
    llvm::Argument& argument = *entry->getArg(index);
    const int bytes = array.element_bytes * array.length;
    argument.addAttr(
        llvm::Attribute::getWithByValType(context, llvm::ArrayType::get(llvm::Type::getInt8Ty(context), bytes)));
    argument.addAttr(llvm::Attribute::getWithAlignment(context, llvm::Align(array.element_bytes)));
    argument.addAttr(llvm::Attribute::get(context, "nvvm.grid_constant"));
  }
  entry->addFnAttr("no-jump-tables", "true");  // A table costs a read of constant memory.
  entry->addFnAttr("nvvm.reqntid", std::to_string(variant.threads));
  return entry;
}

}  // namespace

Entry::Entry(llvm::Module& module, const Signature& signature, const Variant& variant, const Target& target,
             const Sources& sources, SourceLoc start)
    : target(target),
      sources(sources),
      function(*declare_entry(module, signature, variant)),
      code(llvm::BasicBlock::Create(module.getContext(), "", &function)),
      locate(start.file ? track_lines(function, code, sources, start) : [](SourceLoc) {}) {
  locate(start);
}

Word Entry::shared_base() {
  llvm::Module& module = *function.getParent();
  // No kernel has this name, since those start with a letter or an underscore.
  constexpr const char* kName = "$shared";
  llvm::GlobalVariable* memory = module.getNamedGlobal(kName);
  if (memory == nullptr) {
    memory = new llvm::GlobalVariable(module, llvm::ArrayType::get(code.getInt8Ty(), 0), false,
                                      llvm::GlobalValue::ExternalLinkage, nullptr, kName, nullptr,
                                      llvm::GlobalValue::NotThreadLocal, kSharedSpace);
    memory->setAlignment(llvm::Align(kSharedAlignment));
  }
  // As an instruction, so that sums with it do not become constant expressions that are spelt out at each use.
  return code.CreateFreeze(code.CreatePtrToInt(memory, code.getInt32Ty()));
}

void Entry::emit(const solve::Plan& plan, const EntryArguments& arguments, const Setting& setting) {
  const Kernel& kernel = plan.kernel;
  const Team& team = kernel.team;
  // The sums that come out of tensor memory lie in pairs of registers already.
  const Arithmetic arithmetic{code, target.native_fp8, team.tensor_columns > 0};
  Threads threads(code, team, std::max(setting.block_waves, team.block_waves()),
                  team.producer_waves > 0 || any_op(kernel, analysis::is_asynchronous));
  Values values(kernel, plan.known, code, threads, arithmetic, locate);
  Emitter e{kernel, plan.known, target,  sources, arguments, function,
            code,   arithmetic, threads, values,  locate,    setting};
  values.load_element = [&](const Op& load, const Site& site) { return load_element(e, load, site); };
  values.load_batch = [&](const Op& load, const Point& point) { return load_batch(e, load, point); };
  code.scoped([&] {
    if (team.shared_bytes > 0) e.shared_base = pinned_shared_base(e, shared_base());
    store_zeros(e);
    clear_private_copies(e);
    open_channels(e);
    open_tensor_memory(e);
    emit_block(e, kernel.body);
    close_tensor_memory(e);
    merge_private_copies(e);
    if (setting.has_neighbours && team.producer_waves == 0) outlast_earlier_kernels(code, function, target);
    if (e.is_joined()) discard_channels(e);
    return Words();
  });
}

}  // namespace tkw::lower
