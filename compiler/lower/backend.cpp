#include "compiler/lower/backend.h"

#include <fmt/format.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/CodeGen/MachineFunctionPass.h>
#include <llvm/CodeGen/MachineRegisterInfo.h>
#include <llvm/IR/DiagnosticHandler.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/InitializePasses.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/PassRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/PrettyStackTrace.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>
#include <vector>

#include "compiler/lower/optimise.h"
#include "compiler/support/internal_error.h"
#include "runtime/module/error.h"

namespace tkw::lower {
namespace {

constexpr const char* kTriple = "nvptx64-nvidia-cuda";

/// Code generation passes that only repeat what `ptxas` does with better knowledge of the registers, or that would
/// undo a decision of ours: vector widths, and what is hoisted or sunk.
constexpr auto kSkippedPasses = std::to_array<std::string_view>({
    "separate-const-offset-from-gep",
    "speculative-execution",
    "slsr",
    "nary-reassociate",
    "canon-freeze",
    "loop-reduce",
    "mergeicmps",
    "expand-memcmp",
    "consthoist",
    "replace-with-veclib",
    "partially-inline-libcalls",
    "load-store-vectorizer",
    "objc-arc-contract",
    "early-tailduplication",
    "early-machinelicm",
    "machine-cse",
    "machine-sink",
    "machine-scheduler",
    "stack-slot-coloring",
});

/// Instruction selection builds one graph for a basic block, and slows down once that outgrows the processor's caches.
/// So a long block is cut into pieces, which fall through to each other and are one block again in the PTX.
struct CutLongBlocks : llvm::FunctionPass {
  static inline char id = 0;

  CutLongBlocks() : FunctionPass(id) {}

  bool runOnFunction(llvm::Function& function) override {
    constexpr size_t kLongBlock = 4096;
    constexpr size_t kPiece = 512;
    std::vector<llvm::Instruction*> cuts;
    for (llvm::BasicBlock& block : function) {
      if (block.size() <= kLongBlock) continue;
      size_t count = 0;
      for (llvm::Instruction& instruction : llvm::make_range(block.getFirstNonPHIOrDbgOrAlloca(), block.end())) {
        if (++count % kPiece == 0) cuts.push_back(&instruction);
      }
    }
    // From the end, so that each instruction moves once.
    for (llvm::Instruction* cut : llvm::reverse(cuts)) cut->getParent()->splitBasicBlock(cut);
    return !cuts.empty();
  }
};

/// Inline assembly reads a copy of each input, and the peephole pass leaves dead ones. The coalescer would remove both
/// kinds, but it walks all the uses of a register for each of its copies, which tells in a long kernel.
struct DropIdleCopies : llvm::MachineFunctionPass {
  static inline char id = 0;

  DropIdleCopies() : MachineFunctionPass(id) {}

  bool runOnMachineFunction(llvm::MachineFunction& function) override {
    constexpr unsigned kLongKernel = 16384;
    if (function.getInstructionCount() <= kLongKernel) return false;
    llvm::MachineRegisterInfo& registers = function.getRegInfo();
    const auto only_reads = [](const llvm::MachineOperand& use) {
      return use.getParent()->isInlineAsm() && !use.isTied();
    };
    for (llvm::MachineBasicBlock& block : function) {
      for (llvm::MachineInstr& copy : llvm::make_early_inc_range(block)) {
        copy.clearKillInfo();
        if (!copy.isFullCopy()) continue;
        const llvm::Register to = copy.getOperand(0).getReg();
        const llvm::Register from = copy.getOperand(1).getReg();
        if (!to.isVirtual() || !from.isVirtual() || registers.getRegClass(to) != registers.getRegClass(from) ||
            !llvm::all_of(registers.use_operands(to), only_reads))
          continue;
        copy.eraseFromParent();
        registers.replaceRegWith(to, from);
      }
    }
    return true;
  }
};

class CodegenPasses : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override {
    std::unique_ptr<llvm::Pass> owned(pass);
    const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
    const std::string_view name = info != nullptr ? std::string_view(info->getPassArgument()) : "";
    if (std::ranges::count(kSkippedPasses, name) != 0) return;
    // Of LLVM's three runs, only the first finds anything in our code.
    if (name == "early-cse" && std::exchange(has_cse_, true)) return;
    PassManager::add(owned.release());
    // That one would join the pieces.
    if (name == "codegenprepare") PassManager::add(new CutLongBlocks);
    if (name == "peephole-opt") PassManager::add(new DropIdleCopies);
  }

 private:
  bool has_cse_ = false;
};

/// Thrown through LLVM's frames in place of ending the process.
struct FatalError {
  std::string reason;
};

/// Keeps the first error, and silences everything else.
struct FirstError : llvm::DiagnosticHandler {
  std::string message;

  bool handleDiagnostics(const llvm::DiagnosticInfo& diagnostic) override {
    if (diagnostic.getSeverity() == llvm::DS_Error && message.empty()) {
      llvm::raw_string_ostream stream(message);
      llvm::DiagnosticPrinterRawOStream printer(stream);
      diagnostic.print(printer);
    }
    return true;
  }
};

/// The options and the handler are global, but only to our own hidden copy of LLVM.
const llvm::Target& initialise_nvptx() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  // A pass has a name to be skipped by only once it is registered, and LLVM leaves this one out.
  llvm::initializeSpeculativeExecutionLegacyPassPass(*llvm::PassRegistry::getPassRegistry());
  llvm::install_fatal_error_handler([](void*, const char* reason, bool) { throw FatalError{reason}; });

  llvm::cl::Option* short_pointers = llvm::cl::getRegisteredOptions().lookup("nvptx-short-ptr");
  ensure(short_pointers != nullptr, "LLVM can make shared pointers 32 bits wide");
  short_pointers->addOccurrence(0, short_pointers->ArgStr, "true");

  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(llvm::Triple(kTriple), problem);
  ensure(target != nullptr, "LLVM has the NVPTX target");
  return *target;
}

std::unique_ptr<llvm::TargetMachine> make_machine(std::string_view architecture, int ptx_version) {
  static const llvm::Target& target = initialise_nvptx();
  return std::unique_ptr<llvm::TargetMachine>(
      target.createTargetMachine(llvm::Triple(kTriple), architecture, fmt::format("+ptx{}", ptx_version),
                                 llvm::TargetOptions(), std::nullopt, std::nullopt, llvm::CodeGenOptLevel::Less));
}

[[noreturn]] void fail(llvm::StringRef reason) {
  throw Error(fmt::format("cannot generate PTX: {}", std::string_view(reason.rtrim())));
}

}  // namespace

Backend::Backend(std::string_view architecture, int ptx_version)
    : context_(std::make_unique<llvm::LLVMContext>()),
      machine_(make_machine(architecture, ptx_version)),
      module_(std::make_unique<llvm::Module>("tkw", *context_)) {
  context_->setDiagnosticHandler(std::make_unique<FirstError>());
  module_->setTargetTriple(machine_->getTargetTriple());
  module_->setDataLayout(machine_->createDataLayout());
}

Backend::~Backend() = default;

void Backend::optimise() {
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(*module_, &stream)) throw InternalError("invalid LLVM IR: " + problems);
  lower::optimise(*module_, *machine_);
}

std::string Backend::llvm_text() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module_->print(stream, nullptr);
  return text;
}

std::string Backend::ptx() {
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  auto passes = std::make_unique<CodegenPasses>();
  const void* stack_state = llvm::SavePrettyStackState();
  try {
    ensure(!machine_->addPassesToEmitFile(*passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile),
           "NVPTX can print assembly");
    passes->run(*module_);
  } catch (const FatalError& error) {
    // LLVM's frames were left without running their destructors, so nothing that they touched is safe to destroy.
    llvm::RestorePrettyStackState(stack_state);
    std::ignore = std::tuple(passes.release(), module_.release(), machine_.release(), context_.release());
    fail(error.reason);
  }
  passes.reset();
  const std::string& error = static_cast<const FirstError*>(context_->getDiagHandlerPtr())->message;
  if (!error.empty()) fail(error);
  return std::string(text);
}

}  // namespace tkw::lower
