#include "compiler/lower/lower.h"

#include <llvm/IR/Module.h>

#include "compiler/analysis/effects.h"
#include "compiler/analysis/products.h"
#include "compiler/lower/emitter.h"
#include "compiler/lower/line_info.h"
#include "compiler/lower/ptxas.h"
#include "compiler/lower/term_masks.h"

namespace tkw::lower {
namespace {

constexpr unsigned kSharedSpace = 3;
constexpr int kTensorMapBytes = 128;

llvm::Function* declare_entry(llvm::Module& module, const Kernel& kernel, const EntryArguments& arguments,
                              const std::string& name) {
  llvm::LLVMContext& context = module.getContext();
  std::vector<llvm::Type*> types;
  for (const EntryArgument& argument : arguments.all()) {
    const auto* scalar = std::get_if<ScalarArgument>(&argument);
    const bool narrow = scalar != nullptr && bits_of(kernel[ParamId(scalar->parameter)].element) < 64;
    types.push_back(llvm::Type::getIntNTy(context, narrow ? 32 : 64));
    if (std::holds_alternative<TensorMapSpec>(argument)) types.back() = llvm::PointerType::get(context, 0);
  }
  auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(context), types, false);
  llvm::Function* entry = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, name, module);
  entry->setCallingConv(llvm::CallingConv::PTX_Kernel);
  entry->setConvergent();
  entry->setDoesNotThrow();
  for (llvm::Argument& argument : entry->args()) {
    if (!argument.getType()->isPointerTy()) continue;
    argument.addAttr(llvm::Attribute::getWithByValType(
        context, llvm::ArrayType::get(llvm::Type::getInt8Ty(context), kTensorMapBytes)));
    argument.addAttr(llvm::Attribute::getWithAlignment(context, llvm::Align(kTensorMapBytes)));
    argument.addAttr(llvm::Attribute::get(context, "nvvm.grid_constant"));
  }
  entry->addFnAttr("no-jump-tables", "true");  // A table costs a read of constant memory.
  entry->addFnAttr("nvvm.reqntid", std::to_string(kernel.team.block_waves() * kLanes));
  // Products should have every register that is theirs, and `setmaxnreg` needs the count fixed.
  if (kernel.team.producer_waves > 0 || any_op(kernel, analysis::on_tensor_cores)) {
    entry->addFnAttr("nvvm.minctasm", std::to_string(kernel.team.together));
  } else {
    entry->addFnAttr("nvvm.maxnreg", std::to_string(kernel.team.registers));
  }
  return entry;
}

Word shared_base(llvm::Module& module, Code& code) {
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

}  // namespace

Variant lower(Backend& backend, const solve::Plan& plan, const Target& target, const std::string& name,
              const Sources& sources, bool line_info) {
  const Kernel& kernel = plan.kernel;
  const Team& team = kernel.team;
  llvm::Module& module = backend.module();
  const EntryArguments arguments(kernel, plan.known);
  llvm::Function& entry = *declare_entry(module, kernel, arguments, name);

  Code code(llvm::BasicBlock::Create(module.getContext(), "", &entry));
  const bool tracks_lines = line_info && kernel.loc.file;
  const std::function<void(SourceLoc)> locate =
      tracks_lines ? track_lines(entry, code, sources, kernel.loc) : [](SourceLoc) {};
  locate(kernel.loc);
  const Arithmetic arithmetic{code, target.native_fp8};
  Threads threads(code, team, team.producer_waves > 0 || any_op(kernel, analysis::is_asynchronous));
  Values values(kernel, plan.known, code, threads, arithmetic, locate);
  Emitter e{kernel, plan.known, target, sources, arguments, entry, code, arithmetic, threads, values, locate};
  values.load_element = [&](const Op& load, const Site& site) { return load_element(e, load, site); };
  values.load_batch = [&](const Op& load, const Point& point) { return load_batch(e, load, point); };
  if (team.shared_bytes > 0) e.shared_base = pinned_shared_base(e, shared_base(module, code));
  store_zeros(e);
  open_channels(e);
  emit_block(e, kernel.body);
  code.CreateRetVoid();

  Variant variant{.entry = name,
                  .clusters = team.clusters.value(),
                  .cluster_size = team.cluster_size.value(),
                  .persistent = team.persistent,
                  .overlaps = target.overlaps_launches,
                  .threads = team.block_waves() * kLanes,
                  .shared_bytes = team.shared_bytes,
                  .arguments = arguments.all()};
  for (const Symbol& symbol : kernel.symbols) variant.symbols[symbol.name] = symbol.domain[0];
  return variant;
}

}  // namespace tkw::lower
