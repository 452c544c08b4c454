#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>

#include <array>

namespace tkw::lower {

/// Inline PTX that is a function of three `i32`s or three `f32`s, and gives a fourth.
inline llvm::Value* pure_instruction(llvm::IRBuilder<>& b, const char* text,
                                     const std::array<llvm::Value*, 3>& operands) {
  llvm::Type* type = operands[0]->getType();
  auto* signature = llvm::FunctionType::get(type, {type, type, type}, false);
  llvm::CallInst* call =
      b.CreateCall(llvm::InlineAsm::get(signature, text, type->isFloatTy() ? "=f,f,f,f" : "=r,r,r,r", false), operands);
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  return call;
}

}  // namespace tkw::lower
