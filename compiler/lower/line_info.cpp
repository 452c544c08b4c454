#include "compiler/lower/line_info.h"

#include <llvm/IR/DIBuilder.h>
#include <llvm/IR/Module.h>

#include <algorithm>

namespace tkw::lower {

std::function<void(SourceLoc)> track_lines(llvm::Function& entry, Code& code, const Sources& sources, SourceLoc start) {
  llvm::Module& module = *entry.getParent();
  llvm::LLVMContext& context = module.getContext();
  const auto file_of = [&context, &sources](FileId file) {
    // `ptxas` has no escape for a quote in a string.
    std::string path = sources.path(file);
    std::ranges::replace(path, '"', '\'');
    return llvm::DIFile::get(context, path, "");
  };
  if (module.getModuleFlag("Debug Info Version") == nullptr) {
    module.addModuleFlag(llvm::Module::Warning, "Debug Info Version", llvm::DEBUG_METADATA_VERSION);
  }
  llvm::DIBuilder builder(module);
  llvm::DIFile* file = file_of(start.file);
  builder.createCompileUnit(llvm::dwarf::DW_LANG_C, file, "tkw", true, "", 0, "",
                            llvm::DICompileUnit::DebugDirectivesOnly);
  llvm::DISubprogram* function = builder.createFunction(
      file, entry.getName(), "", file, start.line, builder.createSubroutineType(builder.getOrCreateTypeArray({})),
      start.line, llvm::DINode::FlagZero, llvm::DISubprogram::SPFlagDefinition);
  entry.setSubprogram(function);
  builder.finalize();
  return [&context, &code, function, file_of](SourceLoc loc) {
    if (!loc.file) return;
    llvm::DIScope* scope = llvm::DILexicalBlockFile::get(context, function, file_of(loc.file), 0);
    code.SetCurrentDebugLocation(llvm::DILocation::get(context, loc.line, loc.column, scope));
  };
}

}  // namespace tkw::lower
