#include <llvm/IR/Module.h>

#include "compiler/lower/emitter.h"

namespace tkw::lower {
namespace {

constexpr unsigned kGlobalSpace = 1;

Word text_constant(Emitter& e, const std::string& text) {
  return e.code.CreateAddrSpaceCast(e.code.CreateGlobalString(text, "text", kGlobalSpace), e.code.getPtrTy());
}

void call_runtime(Emitter& e, const char* name, llvm::Type* result, const Words& arguments) {
  std::vector<llvm::Type*> types;
  for (Word argument : arguments) types.push_back(argument->getType());
  e.code.CreateCall(e.entry.getParent()->getOrInsertFunction(name, llvm::FunctionType::get(result, types, false)),
                    arguments);
}

std::string format_of(const Kernel& kernel, const Op& op) {
  std::string format;
  for (const char letter : op.attributes.text) format += letter == '%' ? "%%" : std::string(1, letter);
  const std::vector<DimId>& dims = op.attributes.dims;
  for (const DimId dim : dims) format += (dim == dims.front() ? " [" : ", ") + kernel[dim].name + "=%lld";
  if (!dims.empty()) format += "]";
  for (const ValueId value : std::span(op.operands).subspan(1 + dims.size())) {
    const Element element = kernel.type(value).element;
    format += element == Element::Bool  ? " %s"
              : element == Element::F64 ? " %.17g"
              : is_float(element)       ? " %.9g"
              : element == Element::U64 ? " %llu"
                                        : " %lld";
  }
  return format + "\n";
}

}  // namespace

void emit_print(Emitter& e, const Op& op) {
  Code& code = e.code;
  const std::span<const ValueId> shown = std::span(op.operands).subspan(1);
  llvm::BasicBlock& start = e.entry.getEntryBlock();
  Word list =
      llvm::IRBuilder<>(&start, start.begin()).CreateAlloca(llvm::ArrayType::get(code.getInt64Ty(), shown.size() + 1));
  Word format = text_constant(e, format_of(e.kernel, op));
  Word no = text_constant(e, "false");
  Word yes = text_constant(e, "true");
  const Origin origin = e.threads.origin(op.attributes.layout);
  Word owner = e.threads.owns(op.attributes.layout);
  for (const Point& point : register_points(op.attributes.layout)) {
    code.when(code.both(owner, e.values.at(op.operands[0], {origin, point})), [&] {
      for (size_t i = 0; i < shown.size(); ++i) {
        const Element element = e.kernel.type(shown[i]).element;
        Word value = e.values.at(shown[i], {origin, point});
        value = element == Element::Bool
                    ? code.CreateSelect(value, yes, no)
                    : e.arithmetic.convert(value, element, is_float(element) ? Element::F64 : Element::I64);
        code.CreateStore(value, code.CreateConstGEP1_64(code.getInt64Ty(), list, i));
      }
      call_runtime(e, "vprintf", code.getInt32Ty(), {format, list});
    });
  }
}

void emit_assert(Emitter& e, const Op& op) {
  Code& code = e.code;
  const Origin origin = e.threads.origin(op.attributes.layout);
  Word holds = code.getTrue();
  for (const Point& point : register_points(op.attributes.layout))
    holds = code.both(holds, e.values.at(op.operands[0], {origin, point}));
  code.when(code.both(e.threads.owns(op.attributes.layout), code.CreateNot(holds)), [&] {
    const Words arguments = {text_constant(e, op.attributes.text),
                             text_constant(e, op.loc.file ? e.sources.path(op.loc.file) : ""), code.i32(op.loc.line),
                             text_constant(e, e.kernel.name), code.i64(1)};
    call_runtime(e, "__assertfail", code.getVoidTy(), arguments);
  });
}

}  // namespace tkw::lower
